-- A new job: reads what it asks for, has it placed, and writes the terms into its description.

local directives = require("slurm_tee.directives")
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

local function dropped_options(job_desc, options)
  local dropped = directives.read(job_desc)
  for name in pairs(options) do
    dropped[name] = nil
  end
  return dropped
end

-- An SGX node has to know of a level, to keep debug enclaves out, and the filter can't tell it.
local function has_level(options)
  return (options.sensitivity or "none"):lower() ~= "none"
end

local function remedy(site, dropped, wanted, part_list)
  local usable = {}
  for name, partition in pairs(part_list) do
    local row = policy.row(site, name)
    if not needs.unmet(wanted, row) and not (row.kind.has_enclaves and has_level(dropped)) then
      usable[name] = partition
    end
  end
  local choices = next(usable) and ", or " .. messages.choices(wanted, usable, site)
  return "give the option to sbatch" .. (choices or "")
end

local function check_dropped(site, dropped, names, part_list, may_get_sgx)
  if dropped.tee_image or dropped.tee_sealed then
    local text = "the script's --tee-%s did not arrive; submit it with sbatch"
    refusal.raise("dropped_directive", text, dropped.tee_sealed and "sealed" or "image")
  end
  local wanted = needs.from_options(site, dropped)
  for _, name in ipairs(names) do
    local need = needs.unmet(wanted, policy.row(site, name))
    if need then
      local text = "the script's %s did not arrive as an option (REST and scrontab drop it), "
        .. "and partition %s does not satisfy it; %s"
      local advice = remedy(site, dropped, wanted, part_list)
      refusal.raise("dropped_directive", text, need.why, name:sub(1, 64), advice)
    end
    may_get_sgx = may_get_sgx or policy.row(site, name).kind.has_enclaves
  end
  if may_get_sgx and has_level(dropped) then
    local text = "the script's --sensitivity did not arrive as an option (REST and scrontab drop "
      .. "it), so an SGX node would allow debug enclaves; %s"
    refusal.raise("dropped_directive", text, remedy(site, dropped, wanted, part_list))
  end
  return wanted
end

local function positive(minutes)
  return minutes and minutes > 0 and minutes or nil
end

local function unsealable(options)
  if options.tee_image or options.tee_ports then
    return "a sealed job brings its own image and opens no port; drop --tee-image and --tee-ports"
  end
end

local function read_request(site, job_desc, options, wanted, chosen)
  -- A job that has passed here before, as in a federation, starts again from its native figures.
  local earlier = record.read(job_desc.admin_comment) or {}
  -- Slurm leaves the offset at 0, not unset, for those jobs and for scrontab's.
  local component = job.number(job_desc.het_job_offset) and not (job_desc.cron_job or next(earlier))
  local request = {
    needs = wanted,
    chosen = chosen,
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
    has_image = options.tee_image or (chosen and all_are(site, chosen, "needs_image")),
  }
  request.cpus, request.cpus_per_node = job.cpus(job_desc)
  request.account, request.qos = account_and_qos(job_desc)
  return request
end

-- Of the plain partitions only the default is offered: the others may be meant for other work.
local function offered(site, defaults)
  local names = { defaults[1] }
  for _, name in ipairs(site.order) do
    names[#names + 1] = name ~= defaults[1] and name or nil
  end
  return names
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

-- `stee explain` submits with --test-only and this variable, and is answered by a refusal.
local function explain(job_desc, verdicts, outcome)
  if job_desc.script and job_desc.environment.SLURM_TEE_EXPLAIN then
    verdicts = verdicts()
    verdicts[#verdicts + 1] = outcome
    error({ text = "explanation\ntee: " .. table.concat(verdicts, "\ntee: ") }, 0)
  end
end

-- With no DefaultQOS, Slurm takes an association's only QOS, which Lua can't see, or else normal.
-- Naming normal makes Slurm refuse the first case, in which a minimum could be missed.
local function settle_qos(site, job_desc)
  if next(site.qos) and not (job_desc.qos or job_desc.default_qos) and job_desc.default_account then
    job_desc.qos = "normal"
  end
end

function M.run(site, current_forecast, job_desc, part_list)
  settle_qos(site, job_desc)
  local options = job.options(job_desc)
  local names, chosen = destinations(job_desc, part_list)
  local dropped = dropped_options(job_desc, options)
  local steered = options.tee or options.sensitivity or options.tee_sealed or chosen
  if options.tee_image and not steered then
    options.tee = TEE_OF_AN_IMAGE
  end
  local wanted = minimums(site, job_desc, needs.from_options(site, options))
  local free_choice = #wanted > 0 and not chosen
  local named = kinds[(options.tee or dropped.tee or ""):lower()]
  local asks_for_image = named and named.needs_image
  if next(dropped) then
    local fixed = free_choice and {} or names
    local may_get_sgx = free_choice and (asks_for_image or options.tee_image)
    for _, need in ipairs(check_dropped(site, dropped, fixed, part_list, may_get_sgx)) do
      wanted[#wanted + 1] = need
    end
    directives.overrule_variables(job_desc, dropped)
  end
  if #wanted == 0 and all_are(site, names, "native") then
    return explain(job_desc, function()
      return {}
    end, "placed: partition " .. table.concat(names, ",") .. ", since the job needs no protection")
  end

  local request = read_request(site, job_desc, options, wanted, not free_choice and names or nil)
  request.has_image = request.has_image or asks_for_image
  local forecast = current_forecast(site)
  local candidates, placed = placement.choose(
    request,
    free_choice and offered(site, names) or names,
    part_list,
    site,
    forecast
  )
  local function verdicts()
    return messages.verdicts(candidates, placed)
  end
  local best = placed[1]
  if not best then
    local reason, text = messages.refused(request, candidates, part_list, site)
    explain(job_desc, verdicts, "refused: " .. text)
    refusal.raise(reason, "%s", text)
  end
  local text = messages.placed(request, placed, site)
  explain(job_desc, verdicts, "placed: " .. text)
  apply(job_desc, request, placed)
  if best.share and best.run and starts_soon(job_desc) then
    for _, candidate in ipairs(placed) do
      forecast:add(candidate.name, (candidate.share or 0) * request.copies / #placed, best.run)
    end
  end
  slurm.log_user("tee: %s", text)
end

-- After a fault, perhaps with no policy: whether the job must be refused.
function M.is_protected(site, job_desc, part_list)
  local options = job.options(job_desc)
  for _, asked in ipairs({ options, dropped_options(job_desc, options) }) do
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
