-- `scontrol update`: a job keeps its protection, its GRES, its guest's memory and its nodes.
-- Slurm lets only administrators change the admin comment, so the record stays as submitted.

local job = require("slurm_tee.job")
local needs = require("slurm_tee.needs")
local policy = require("slurm_tee.policy")
local record = require("slurm_tee.record")
local refusal = require("slurm_tee.refusal")
local resources = require("slurm_tee.resources")

local M = {}

local JOB_PENDING, JOB_STATE_BASE = 0, 256

local function refuse(format, ...)
  refusal.raise("update", format, ...)
end

local function given(value)
  return value ~= "" and value or nil
end

-- What the job needed when it came, and what its account and QOS need after the update.
local function needs_after(site, job_desc, job_rec)
  local wanted = needs.from_options(site, job.options(job_rec))
  local kept = record.read(job_rec.admin_comment) or {}
  if kept.tee then
    wanted[#wanted + 1] = { tee = kept.tee, why = "--tee=" .. kept.tee }
  end
  for _, level in ipairs(job.split(kept.levels or "")) do
    wanted[#wanted + 1] = { level = level, why = "the job's level, " .. level }
  end
  -- An empty value asks for the default.
  local account, qos = job_rec.account, job_rec.qos
  if job_desc.account then
    account = given(job_desc.account) or job_desc.default_account
  end
  if job_desc.qos then
    qos = given(job_desc.qos) or job_desc.default_qos
    if not qos and next(site.qos) then
      refuse("your association has no DefaultQOS; name the QOS")
    end
  end
  return needs.add_minimums(site, wanted, account, qos)
end

local function check_partitions(site, job_desc, job_rec, part_list, kind)
  local names = job.split(job_rec.partition)
  if job_desc.partition then
    local list = job_desc.partition:find("[^,]") and job_desc.partition
    names = job.open_partitions(part_list, list or job.default_partition(part_list) or "")
  end
  local wanted = needs_after(site, job_desc, job_rec)
  for _, name in ipairs(names) do
    local row = policy.row(site, name)
    local need = needs.unmet(wanted, row)
    if job_desc.partition and #wanted > 0 and not part_list[name] then
      refuse("partition %s does not exist, or is closed to you", refusal.quote(name))
    elseif need then
      refuse("partition %s does not satisfy %s", refusal.quote(name), need.why)
    elseif row.kind ~= kind then
      local text =
        "a job can't move into, out of or between kinds of TEE; submit it again with -p %s"
      refuse(text, refusal.quote(name))
    end
  end
  return names
end

local function keep_guest_memory(site, job_desc, job_rec)
  local old = resources.memory(job_rec.min_mem_per_node, job_rec.min_mem_per_cpu)
  local new = resources.memory(job_desc.min_mem_per_node, job_desc.min_mem_per_cpu)
  local on_one, on_each = job.cpus(job_rec)
  local old_cpus = job_rec.max_nodes == 1 and on_one or on_each
  local resized = job_rec.max_nodes == 1
    and (job.number(job_desc.min_cpus) or job.number(job_desc.num_tasks))
  local cpus = resized and math.max(resized, (job.cpus(job_desc))) or old_cpus
  -- The figure that scontrol shows already has the guest's needs in it.
  if new and not (old and new.node == old.node and new.cpu == old.cpu) then
    resources.set_memory(job_desc, resources.with_guest(site, new, cpus))
  elseif old and old.cpu and cpus < old_cpus then
    local own = math.ceil(resources.without_guest(site, old.cpu * old_cpus) / old_cpus)
    resources.set_memory(job_desc, resources.with_guest(site, { cpu = own }, cpus))
  end
end

local function reservation_after(site, job_desc, job_rec, names)
  local memory = resources.memory(job_desc.min_mem_per_node, job_desc.min_mem_per_cpu)
    or resources.memory(job_rec.min_mem_per_node, job_rec.min_mem_per_cpu)
  local mib = resources.total(memory, job.number(job_desc.min_cpus) or (job.cpus(job_rec)))
  local entry
  for _, name in ipairs(names) do
    local this = ("%s:%d"):format(resources.reservation(policy.row(site, name), mib))
    if entry and this ~= entry then
      refuse("the job would reserve another amount of EPC in each of these partitions; name one")
    end
    entry = this
  end
  return entry
end

local function keep_gres(job_desc, job_rec, entry)
  local _, held = resources.split_gres(job_rec.tres_per_node)
  local _, asked = resources.split_gres(job_desc.tres_per_node)
  if asked and asked ~= entry and asked ~= held then
    refuse("the job must keep its GRES %s", entry)
  end
  -- Slurm rebuilds all of a job's GRES from an update that has any of these fields.
  local rebuilt = held ~= entry
  for _, field in ipairs(resources.TRES_FIELDS) do
    rebuilt = rebuilt or job_desc[field]
  end
  if rebuilt then
    resources.set_gres(job_desc, job_desc.tres_per_node or job_rec.tres_per_node, entry)
  end
end

local function moves(job_desc)
  return job_desc.partition or job_desc.account or job_desc.qos
end

function M.run(site, _, job_desc, job_rec, part_list)
  local names = job.split(job_rec.partition)
  local kind = policy.row(site, names[1]).kind
  if moves(job_desc) then
    names = check_partitions(site, job_desc, job_rec, part_list, kind)
  end
  if kind.native then
    return
  end
  local unsupported = resources.unsupported(job_desc)
  if unsupported then
    refuse("%s", unsupported)
  end
  local widened = job.needs_several_nodes(job_desc)
  local renumbered = job.number(job_desc.min_nodes) or job.number(job_desc.max_nodes)
  if job_rec.max_nodes ~= 1 and renumbered or job_rec.max_nodes == 1 and widened then
    refuse("a job in a TEE keeps its number of nodes; submit it again")
  end
  -- Slurm itself refuses the rest once a job has started.
  if job_rec.job_state % JOB_STATE_BASE ~= JOB_PENDING then
    return
  end
  if renumbered then
    job_desc.max_nodes = 1
  end
  keep_gres(job_desc, job_rec, reservation_after(site, job_desc, job_rec, names))
  if kind.has_guest then
    keep_guest_memory(site, job_desc, job_rec)
  end
end

-- After a fault, perhaps with no policy: whether the update must be refused.
function M.is_protected(site, job_desc, job_rec)
  local guarded = moves(job_desc)
    or job_desc.min_mem_per_node
    or job_desc.min_mem_per_cpu
    or job.number(job_desc.min_nodes)
    or job.number(job_desc.max_nodes)
  for _, field in ipairs(resources.TRES_FIELDS) do
    guarded = guarded or job_desc[field]
  end
  if not guarded or record.read(job_rec.admin_comment) then
    return guarded
  end
  for _, name in
    ipairs(site and job.split(job_rec.partition .. "," .. (job_desc.partition or "")) or {})
  do
    if not policy.row(site, name).kind.native then
      return true
    end
  end
  return site ~= nil and #needs_after(site, job_desc, job_rec) > 0
end

return M
