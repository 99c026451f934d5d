-- What a job must reserve in a partition: memory, GRES and time.

local job = require("slurm_tee.job")
local kinds = require("slurm_tee.kinds")

local M = {}

local YEAR_MINUTES = 365 * 24 * 60
local DEVICES = { gpu = true, mps = true, shard = true }
local OURS = {}
for _, kind in pairs(kinds) do
  if kind.gres then
    OURS[kind.gres] = true
  end
end

-- A request or a default, as { node = MiB } or { cpu = MiB }. Slurm's 0 is the whole node.
function M.memory(per_node, per_cpu)
  if per_cpu and per_cpu > 0 then
    return { cpu = per_cpu }
  elseif per_node or per_cpu then
    return { node = per_node or 0 }
  end
end

-- A partition's DefMem or MaxMem setting. Its 0 defers to the cluster's.
function M.memory_setting(prefix, partition, cluster)
  local per_node, per_cpu = prefix .. "_mem_per_node", prefix .. "_mem_per_cpu"
  local own = M.memory(partition[per_node], partition[per_cpu])
  if own and own.node ~= 0 then
    return own
  end
  return M.memory(cluster[per_node], cluster[per_cpu])
end

-- MiB in all, or nil for the whole node.
function M.total(memory, cpus)
  local mib = memory and (memory.node or memory.cpu * cpus)
  return mib ~= 0 and mib or nil
end

-- Adds a guest's own needs. The node takes them off again, to size the guest.
function M.with_guest(site, memory, cpus)
  local mib = M.total(memory, cpus)
  if not mib then
    return memory
  end
  mib = mib + site.memory_base + math.ceil(mib * site.memory_percent / 100)
  return memory.node and { node = mib } or { cpu = math.ceil(mib / cpus) }
end

function M.without_guest(site, mib)
  return math.max(1, math.floor((mib - site.memory_base) * 100 / (100 + site.memory_percent)))
end

function M.set_memory(job_desc, memory)
  if memory.node then
    job_desc.min_mem_per_node = memory.node
  else
    job_desc.min_mem_per_cpu = memory.cpu
  end
end

-- The GRES that a job of this size takes in a partition: its name and count, or nil.
function M.reservation(row, mib)
  if row.kind.gres then
    return row.kind.gres, row.kind.has_enclaves and math.min(mib or row.epc, row.epc) or 1
  end
end

-- Slurm writes gres:NAME:COUNT up to 23.02, and gres/NAME:COUNT or gres/NAME=COUNT after.
local function gres_entries(text)
  local entries = job.split(text or "")
  for index, entry in ipairs(entries) do
    entry = entry:gsub("^gres[:/]", "")
    entries[index] = { name = entry:match("^[^:=]*"):lower(), text = entry }
  end
  return entries
end

-- The job's own GRES per node, and the entry among them that is ours to set.
function M.split_gres(text)
  local own, ours = {}, nil
  for _, entry in ipairs(gres_entries(text)) do
    if OURS[entry.name] then
      ours = entry.text
    elseif entry.name ~= "none" and entry.name ~= "" then
      own[#own + 1] = entry.text
    end
  end
  return own, ours
end

function M.set_gres(job_desc, own_text, ours)
  local entries = M.split_gres(own_text)
  entries[#entries + 1] = ours
  -- Unlike tres_per_node, this field adds the prefix that the running release wants.
  job_desc.gres = table.concat(entries, ",")
end

M.TRES_FIELDS = {
  "tres_per_node",
  "tres_per_job",
  "tres_per_socket",
  "tres_per_task",
  "cpus_per_tres",
  "mem_per_tres",
}

-- What the job asks for that no TEE here can give, or nil.
function M.unsupported(job_desc)
  if job_desc.container then
    return "--container can't run in a TEE; use --tee-image"
  end
  for _, field in ipairs(M.TRES_FIELDS) do
    local text = job_desc[field]
    for _, entry in ipairs(text and gres_entries(text) or {}) do
      if DEVICES[entry.name] then
        return "GPUs can't be used in a TEE"
      elseif OURS[entry.name] and field ~= "tres_per_node" then
        return entry.name .. " is reserved for you; leave it out"
      end
    end
  end
end

-- The minutes that a job of this many native minutes may need, by the upper prediction.
function M.stretch(minutes, prediction)
  local stretched = minutes * math.max(1, prediction.high) + prediction.startup_high / 60
  return math.ceil(math.min(stretched, math.max(minutes, YEAR_MINUTES)))
end

return M
