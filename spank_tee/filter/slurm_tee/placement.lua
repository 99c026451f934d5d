-- Chooses among partitions: eligibility first, then the least wait, start-up and run time.

local accounting = require("slurm_tee.accounting")
local eligibility = require("slurm_tee.eligibility")
local job = require("slurm_tee.job")
local policy = require("slurm_tee.policy")
local resources = require("slurm_tee.resources")

local M = {}

-- The run time taken for a job with no history and no time limit.
local UNKNOWN_SECONDS = 3600
-- Run times within this factor are too close for a prediction to separate.
local CLOSE = 1.1

-- Every field is named here, or Lua would rebuild the table several times as it grows.
local function new_candidate(name, row, partition)
  return {
    name = name,
    row = row, -- of the policy
    partition = partition, -- Slurm's record
    reason = nil, -- set, with why_not, if it is not eligible
    why_not = nil,
    doubtful = nil, -- why it is a last resort
    spread = nil, -- { most, cpus }, if it gets several nodes in a TEE
    native_memory = nil,
    mib = nil, -- the job's own
    memory = nil, -- to ask for, if a guest's needs change it
    total = nil, -- MiB, with those needs
    cpus = nil,
    node_cpus = nil, -- to ask for, if a guest's needs change it
    gres = nil,
    count = nil, -- of that GRES
    max_time = nil,
    walled = nil, -- whether that is a MaxWall, and not the partition's own
    wanted_time = nil, -- minutes, stretched but not yet cut to max_time
    time = nil,
    time_min = nil,
    prediction = nil,
    share = nil, -- of the partition
    wait = nil, -- seconds, as is run
    run = nil,
    guessed = nil, -- whether run rests on UNKNOWN_SECONDS
    overruns = nil,
  }
end

local function set_time(request, candidate, site, forecast)
  local prediction = candidate.prediction
  candidate.time, candidate.time_min = request.time, request.time_min
  if request.time and prediction and site.stretch_time and not candidate.row.kind.native then
    candidate.wanted_time = resources.stretch(request.time, prediction)
    local wall = accounting.max_wall(forecast.limits, request, candidate)
    -- One below the native limit is for Slurm to enforce, as it would natively.
    if wall >= request.time and wall < candidate.max_time then
      candidate.max_time, candidate.walled = wall, true
    end
    candidate.time = math.min(candidate.wanted_time, candidate.max_time)
    candidate.time_min = request.time_min
      and math.min(resources.stretch(request.time_min, prediction), candidate.time)
  end
end

local function estimate(request, candidate, site, forecast, runs)
  local name, row = candidate.name, candidate.row
  local prediction =
    forecast:predict(name, row.protection, request.cpus, candidate.mib, runs, request.numa)
  if prediction and site.max_slowdown and prediction.slowdown > site.max_slowdown then
    local text = "the expected slowdown, %.2fx, is above this site's limit of %gx"
    candidate.reason = "slowdown"
    candidate.why_not = text:format(prediction.slowdown, site.max_slowdown)
    return false
  end
  candidate.prediction = prediction
  set_time(request, candidate, site, forecast)
  candidate.wait, candidate.share =
    forecast:wait(name, candidate.cpus, candidate.total, candidate.count)
  if prediction then
    local limit = request.time and request.time * 60
    -- Limits are generous, so past runs say more. But a shorter limit means a smaller input.
    local native = prediction.native and math.min(prediction.native, limit or math.huge) or limit
    candidate.run = prediction.startup + (native or UNKNOWN_SECONDS) * prediction.slowdown
    candidate.guessed = not native
    if native and candidate.run > candidate.max_time * 60 then
      candidate.overruns = true
      candidate.doubtful = candidate.doubtful or "the job may outlast its time limit"
    end
    -- The tasks of an array that don't fit at once wait for one another.
    if candidate.wait and request.copies > 1 then
      local waves = math.ceil(request.copies * candidate.share - 1e-6)
      candidate.wait = candidate.wait + (math.max(1, waves) - 1) * candidate.run
    end
  end
  if not job.starts_jobs(candidate.partition) or candidate.wait == math.huge then
    candidate.doubtful = "it starts no jobs at present"
  end
  return true
end

local function finish(candidate)
  return candidate.run and candidate.run + (candidate.wait or 0) or math.huge
end

local function better(a, b)
  if (not a.doubtful) ~= not b.doubtful then
    return not a.doubtful
  elseif finish(a) ~= finish(b) then
    return finish(a) < finish(b)
  end
  return a.row.kind.order < b.row.kind.order
end

-- A job has one GRES request, memory size and time limit for all its partitions.
local function same_terms(a, b)
  return a.gres == b.gres
    and a.count == b.count
    and a.time == b.time
    and a.time_min == b.time_min
    and a.node_cpus == b.node_cpus
    and (a.spread and (a.spread.most or 0)) == (b.spread and (b.spread.most or 0))
    and (a.memory and a.memory.node) == (b.memory and b.memory.node)
    and (a.memory and a.memory.cpu) == (b.memory and b.memory.cpu)
end

local function close(request, best, other)
  if other.doubtful and not best.doubtful then
    return false
  end
  -- Only Slurm knows which partitions have the nodes that the job is tied to.
  return request.tied or not (best.run and other.run) or other.run <= best.run * CLOSE
end

-- Returns every candidate with its verdict, and the chosen ones, the best first.
function M.choose(request, names, part_list, site, forecast)
  local runs = forecast:runs(request.uid, request.workload)
  local candidates, best = {}, nil
  for index, name in ipairs(names) do
    local candidate = new_candidate(name, policy.row(site, name), part_list[name])
    candidates[index] = candidate
    if
      eligibility.check(request, candidate, site, forecast)
      and estimate(request, candidate, site, forecast, runs)
      and (not best or better(candidate, best))
    then
      best = candidate
    end
  end
  local chosen = { best }
  if accounting.needs_one_partition(forecast.limits, request) then
    return candidates, chosen
  end
  for _, other in ipairs(candidates) do
    if
      other ~= best
      and not other.reason
      and same_terms(best, other)
      and close(request, best, other)
    then
      chosen[#chosen + 1] = other
    end
  end
  return candidates, chosen
end

return M
