-- A new job: reads what it asks for, has it placed, and writes the terms into its description.

local dropped = require("slurm_tee.dropped")
local job = require("slurm_tee.job")
local kinds = require("slurm_tee.kinds")
local messages = require("slurm_tee.messages")
local needs = require("slurm_tee.needs")
local placement = require("slurm_tee.placement")
local policy = require("slurm_tee.policy")
local record = require("slurm_tee.record")
local refusal = require("slurm_tee.refusal")
local resources = require("slurm_tee.resources")

local M = {}

-- The --tee of a job that has only --tee-image.
local TEE_OF_AN_IMAGE = "sgx"

local function account_and_qos(job_desc)
  return job_desc.account or job_desc.default_account, job_desc.qos or job_desc.default_qos
end

local function minimums(site, job_desc, wanted)
  if next(site.accounts) or next(site.qos) then
    needs.add_minimums(site, wanted, account_and_qos(job_desc))
  end
  return wanted
end

-- Where Slurm would put the job by itself.
local function destinations(job_desc, part_list)
  local chosen = job.chosen_partitions(job_desc, part_list)
  return chosen or job.open_partitions(part_list, job.default_partition(part_list) or ""), chosen
end

local function all_are(site, names, trait)
  for _, name in ipairs(names) do
    if not policy.row(site, name).kind[trait] then
      return false
    end
  end
  return true
end

-- Of the plain partitions only the default is offered: the others may be meant for other work.
local function offered(site, default)
  local names = { default }
  for _, name in ipairs(site.order) do
    names[#names + 1] = name ~= default and name or nil
  end
  return names
end

-- To ask for a kind that needs an image, by --tee or by partition, is as good as to name one.
local function implies_image(site, tee, chosen)
  local kind = tee and kinds[tee:lower()]
  return kind and kind.needs_image or chosen and all_are(site, chosen, "needs_image")
end

-- The protection that the job needs, and the partitions among which to look for it.
local function read_goal(site, job_desc, part_list)
  local options = job.options(job_desc)
  local script, environment = job.batch(job_desc)
  local lost = dropped.read(options, script, environment)
  local names, named = destinations(job_desc, part_list)
  local steered = options.tee or options.sensitivity or options.tee_sealed or named
  if options.tee_image and not steered then
    options.tee = TEE_OF_AN_IMAGE
  end
  local wanted = minimums(site, job_desc, needs.from_options(site, options))
  local chosen = (named or #wanted == 0) and names or nil
  local goal = {
    options = options,
    environment = environment,
    needs = wanted,
    chosen = chosen, -- nil if the choice is the filter's
    partitions = chosen or offered(site, names[1]),
    has_image = options.tee_image or implies_image(site, options.tee or lost.tee, chosen),
  }
  dropped.honour(site, lost, goal, part_list)
  return goal
end

local function positive(minutes)
  return minutes and minutes > 0 and minutes or nil
end

local function unsealable(options)
  if options.tee_image or options.tee_ports then
    return "a sealed job brings its own image and opens no port; drop --tee-image and --tee-ports"
  end
end

local function read_request(job_desc, goal)
  local options = goal.options
  -- A job that has passed here before, as in a federation, starts again from its native figures.
  local earlier = record.read(job_desc.admin_comment) or {}
  -- Slurm leaves the offset at 0, not unset, for those jobs and for scrontab's.
  local component = job.number(job_desc.het_job_offset) and not (job_desc.cron_job or next(earlier))
  local request = {
    needs = goal.needs,
    chosen = goal.chosen,
    has_image = goal.has_image,
    spread = job.spread(job_desc),
    exclusive = job_desc.shared == 0,
    copies = job.copies(job_desc),
    numa = options.tee_numa,
    uid = job_desc.user_id,
    workload = options.tee_workload or job_desc.name or "",
    memory = resources.memory(tonumber(earlier.mem or ""), tonumber(earlier.mem_per_cpu or ""))
      or resources.memory(job_desc.min_mem_per_node, job_desc.min_mem_per_cpu),
    time = tonumber(earlier.time or "") or positive(job.number(job_desc.time_limit)),
    time_min = tonumber(earlier.time_min or "") or positive(job.number(job_desc.time_min)),
    unsupported = component and "heterogeneous jobs can't run in a TEE; submit each part as a job"
      or options.tee_sealed and unsealable(options)
      or resources.unsupported(job_desc),
    tied = job_desc.req_nodes
      or job_desc.features
      or job_desc.reservation
      or job_desc.tres_per_node,
  }
  request.cpus, request.cpus_per_node = job.cpus(job_desc)
  request.account, request.qos = account_and_qos(job_desc)
  return request
end

local function write_record(job_desc, request, chosen)
  local best, levels, tee = chosen[1], {}, nil
  for _, need in ipairs(request.needs) do
    levels[#levels + 1], tee = need.level, need.tee or tee
  end
  local memory = best.memory and best.native_memory or {}
  job_desc.admin_comment = record.write(job_desc.admin_comment, {
    partition = messages.names(chosen),
    tee = tee,
    levels = levels[1] and table.concat(levels, ","),
    slowdown = best.prediction and ("%.2f"):format(best.prediction.slowdown),
    basis = best.prediction and best.prediction.basis,
    run = best.run and not best.guessed and ("%.1f"):format(best.run),
    mem = memory.node,
    mem_per_cpu = memory.cpu,
    time = best.wanted_time and request.time,
    time_min = best.wanted_time and request.time_min,
  })
end

local function apply(job_desc, request, chosen)
  local best = chosen[1]
  job_desc.partition = messages.names(chosen)
  if best.gres then
    resources.set_gres(job_desc, job_desc.tres_per_node, ("%s:%d"):format(best.gres, best.count))
  end
  -- Otherwise Slurm would spread the tasks over as many nodes as it likes.
  if best.gres and not best.spread then
    job_desc.min_nodes, job_desc.max_nodes = 1, 1
  elseif best.spread and best.spread.most and not request.spread.needed then
    job_desc.min_nodes, job_desc.max_nodes = best.spread.most, best.spread.most
  end
  if best.memory then
    resources.set_memory(job_desc, best.memory)
  end
  if best.node_cpus then
    job_desc.pn_min_cpus = best.node_cpus
  end
  if best.wanted_time then
    job_desc.time_limit = best.time
    if best.time_min then
      job_desc.time_min = best.time_min
    end
  end
  write_record(job_desc, request, chosen)
end

local function starts_soon(job_desc)
  return job_desc.priority ~= 0 and not job_desc.dependency and job_desc.begin_time <= os.time()
end

local function add_to_queue(forecast, job_desc, request, chosen)
  local best = chosen[1]
  if best.share and best.run and starts_soon(job_desc) then
    for _, candidate in ipairs(chosen) do
      forecast:add(candidate.name, (candidate.share or 0) * request.copies / #chosen, best.run)
    end
  end
end

-- `stee explain` submits with --test-only and this variable, and is answered by a refusal.
local function explain(goal, outcome, candidates, chosen)
  if goal.environment and goal.environment.SLURM_TEE_EXPLAIN then
    local lines = candidates and messages.verdicts(candidates, chosen) or {}
    lines[#lines + 1] = outcome
    error({ text = "explanation\ntee: " .. table.concat(lines, "\ntee: ") }, 0)
  end
end

-- With no DefaultQOS, Slurm takes an association's only QOS, which Lua can't see, or else normal.
-- Naming normal makes Slurm refuse the first case, in which a minimum could be missed.
local function settle_qos(site, job_desc)
  if next(site.qos) and not (job_desc.qos or job_desc.default_qos) and job_desc.default_account then
    job_desc.qos = "normal"
  end
end

local function place(site, forecast, goal, job_desc, part_list)
  local request = read_request(job_desc, goal)
  local candidates, chosen = placement.choose(request, goal.partitions, part_list, site, forecast)
  if not chosen[1] then
    local reason, text = messages.refused(request, candidates, part_list, site)
    explain(goal, "refused: " .. text, candidates, chosen)
    refusal.raise(reason, "%s", text)
  end
  local text = messages.placed(request, chosen, site)
  explain(goal, "placed: " .. text, candidates, chosen)
  apply(job_desc, request, chosen)
  add_to_queue(forecast, job_desc, request, chosen)
  slurm.log_user("tee: %s", text)
end

function M.run(site, current_forecast, job_desc, part_list)
  settle_qos(site, job_desc)
  local goal = read_goal(site, job_desc, part_list)
  if #goal.needs == 0 and all_are(site, goal.partitions, "native") then
    local names = table.concat(goal.partitions, ",")
    explain(goal, "placed: partition " .. names .. ", since the job needs no protection")
  else
    place(site, current_forecast(site), goal, job_desc, part_list)
  end
end

-- After a fault, perhaps with no policy: whether the job must be refused.
function M.is_protected(site, job_desc, part_list)
  local options = job.options(job_desc)
  for _, asked in ipairs({ options, dropped.read(options, job.batch(job_desc)) }) do
    if
      asked.tee_image
      or asked.tee_sealed
      or (asked.tee or "none") ~= "none"
      or (asked.sensitivity or "none") ~= "none"
    then
      return true
    end
  end
  return site ~= nil
    and (
      #minimums(site, job_desc, {}) > 0
      or not all_are(site, destinations(job_desc, part_list), "native")
    )
end

return M
