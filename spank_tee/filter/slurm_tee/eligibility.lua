-- Whether a partition may take a job, and on what terms. No prediction loosens these checks.

local job = require("slurm_tee.job")
local needs = require("slurm_tee.needs")
local resources = require("slurm_tee.resources")

local M = {}

local function listed(list, name)
  return ("," .. list:lower() .. ","):find("," .. name:lower() .. ",", 1, true) ~= nil
end

-- Without a name there is no accounting, or a default that only Slurm knows; it checks again.
local function admits(allow, deny, names)
  if not names then
    return true
  end
  for _, name in ipairs(job.split(names)) do
    if allow and allow ~= "" and allow:upper() ~= "ALL" then
      if listed(allow, name) then
        return true
      end
    elseif not (deny and listed(deny, name)) then
      return true
    end
  end
  return false
end

-- Each check takes the request, the candidate and the site. It returns nothing, or a word for the
-- metrics and the reason for the user. Later checks rely on what earlier ones put in the candidate.

local function protection(request, candidate)
  local need = needs.unmet(request.needs, candidate.row)
  if need then
    local text = "its protection, %s, does not satisfy %s"
    return "protection", text:format(candidate.row.protection, need.why)
  end
end

local function access(request, candidate)
  local partition = candidate.partition
  if not partition then
    return "access", "it does not exist, or is closed to you"
  elseif not job.accepts_jobs(partition) then
    return "access", "it takes no new jobs"
  elseif not admits(nil, partition.deny_accounts, request.account) then
    return "access", "it is closed to your account"
  elseif not admits(partition.allow_qos, partition.deny_qos, request.qos) then
    return "access", "it is closed to your QOS"
  end
  -- Slurm may let an account in through its parent, which Lua can't see.
  candidate.doubtful = not admits(partition.allow_accounts, nil, request.account)
    and "your account is not in its AllowAccounts"
end

local function support(request, candidate)
  local kind = candidate.row.kind
  if not kind.native and request.unsupported then
    return "unsupported", request.unsupported
  elseif kind.needs_image and not request.has_image then
    return "image", kind.title .. " is chosen only for a job that names its --tee-image"
  end
end

local function holds(candidate, forecast, limit, cpus, memory)
  local partition, mib = candidate.partition, resources.total(memory, cpus)
  return cpus <= math.min(partition.max_cpus_per_node, partition.total_cpus)
    and not (mib and limit.node and limit.node > 0 and mib > limit.node)
    and forecast:fits(candidate.name, cpus, mib)
end

-- The CPUs and memory of the job with its guest.
local function with_guest(site, limit, cpus, memory)
  memory = resources.with_guest(site, memory, cpus)
  local total = resources.total(memory, cpus)
  -- Over MaxMemPerCPU, Slurm would double the CPUs of every task. A few more for the job do.
  if limit.cpu and total > limit.cpu * cpus then
    return math.ceil(total / limit.cpu), { node = total }
  end
  return cpus, memory
end

-- A job in a TEE stays on one node unless it can't. Otherwise this sets the most nodes that it
-- may have, if that is known, and the CPUs that it has on each at least.
local function nodes(request, candidate)
  local partition, kind, spread = candidate.partition, candidate.row.kind, request.spread
  local _, node_cpus = job.takes_whole_node(partition, 0)
  local too_wide = request.cpus > node_cpus and (spread.tasks or 1) > 1 and spread.most ~= 1
  local needed = spread.needed or partition.min_nodes > 1
  if needed and not kind.spans_nodes then
    return "unsupported", ("an %s job can have only one node"):format(kind.title)
  elseif kind.native or not kind.spans_nodes or not (needed or too_wide) then
    return
  end
  local most = spread.most
  if not (most or spread.needed) then
    local tasks_that_fit = math.max(1, math.floor(node_cpus / spread.task_cpus))
    most = math.max(partition.min_nodes, math.ceil((spread.tasks or 1) / tasks_that_fit))
  end
  local tasks = most and spread.tasks and math.floor(spread.tasks / most) or spread.tasks_per_node
  local cpus = math.max(request.cpus_per_node, (tasks or 1) * spread.task_cpus)
  candidate.spread = { most = most, cpus = cpus }
end

local function size(request, candidate, site, forecast)
  local partition, kind = candidate.partition, candidate.row.kind
  local cpus = kind.native and request.cpus_per_node or request.cpus
  cpus = candidate.spread and candidate.spread.cpus or cpus
  local memory = request.memory or resources.memory_setting("def", partition, forecast.memory)
  local limit = resources.memory_setting("max", partition, forecast.memory) or {}
  candidate.native_memory, candidate.mib = memory, resources.total(memory, request.cpus)
  candidate.gres, candidate.count = resources.reservation(candidate.row, candidate.mib)

  local whole, node_cpus = job.takes_whole_node(partition, cpus, request.exclusive)
  if kind.has_guest and candidate.mib then
    -- Slurm multiplies a figure per CPU by all of an exclusive job's CPUs.
    local shared_out = whole and memory.cpu
    local charged_cpus = shared_out and math.max(cpus, node_cpus) or cpus
    local guest_cpus, guest_memory = with_guest(site, limit, charged_cpus, memory)
    -- A default often shares out all of a node. The guest's needs then come out of it.
    if
      request.memory
      or (not shared_out and holds(candidate, forecast, limit, guest_cpus, guest_memory))
    then
      -- A figure per CPU pays for a guest only on a node with at least so many of them.
      local must_ask_for_cpus = guest_cpus > charged_cpus
        or (candidate.spread and guest_memory.cpu and not whole)
      candidate.node_cpus = must_ask_for_cpus and guest_cpus or nil
      cpus, memory, candidate.memory = guest_cpus, guest_memory, guest_memory
    end
  end
  candidate.cpus = math.max(cpus, request.cpus, whole and node_cpus or 0)
  candidate.total = resources.total(memory, cpus)
  if not holds(candidate, forecast, limit, cpus, memory) then
    local mib = candidate.total and ("%d MiB"):format(candidate.total) or "all its memory"
    local guest = candidate.memory and " (with the guest's own needs)" or ""
    return "size", ("it can't give one node with %d CPUs and %s%s"):format(cpus, mib, guest)
  end
end

local function duration(request, candidate)
  candidate.max_time = job.number(candidate.partition.max_time) or math.huge
  local least = request.time_min or request.time
  if least and least > candidate.max_time then
    return "time", ("its time limit is %d minutes"):format(candidate.max_time)
  end
end

local CHECKS = { protection, access, support, nodes, size, duration }

-- Sets candidate.reason and candidate.why_not if it is not eligible.
function M.check(request, candidate, site, forecast)
  for _, check in ipairs(CHECKS) do
    candidate.reason, candidate.why_not = check(request, candidate, site, forecast)
    if candidate.reason then
      return false
    end
  end
  return true
end

return M
