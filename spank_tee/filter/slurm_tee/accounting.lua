-- Looks up the limits of QOS and associations, which Slurm does not show to Lua.
-- predictor/slurm_tee/cluster/accounting.py writes them, and describes the format.

local job = require("slurm_tee.job")

local M = {}

function M.parse(first, rest)
  assert(first:find("^slurm%-tee limits 1 "), "it is from another release")
  local limits = {}
  for key, number in rest:gmatch("(%S+) (%d+)\n") do
    limits[key] = tonumber(number)
  end
  return limits
end

local function of(limits, kind, name)
  return name and limits[kind .. ":" .. name:lower()]
end

local function of_association(limits, request, partition)
  local user = request.account and ("%s:%d"):format(request.account, request.uid)
  return user
    and (
      of(limits, "user", user .. ":" .. partition)
      or of(limits, "user", user)
      or of(limits, "account", request.account)
    )
end

-- The MaxWall that binds the job there, in minutes. The first that is set overrides the others.
function M.max_wall(limits, request, candidate)
  if not next(limits) then
    return math.huge
  end
  local partition_qos, longest = candidate.partition.qos, 0
  for _, qos in ipairs(job.split(request.qos or "normal")) do
    local minutes = of(limits, "over", qos)
      or of(limits, "qos", partition_qos)
      or of(limits, "over", partition_qos)
      or of(limits, "qos", qos)
      or of_association(limits, request, candidate.name)
    longest = math.max(longest, minutes ~= 0 and minutes or math.huge)
  end
  return longest
end

-- Slurm refuses a list of partitions from a user who has an association with one of them.
function M.needs_one_partition(limits, request)
  return of(limits, "partitioned", request.account) ~= nil
end

return M
