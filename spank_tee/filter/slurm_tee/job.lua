-- Reads Slurm's job and partition records, whose unset numbers are large constants.

local M = {}

local NO_VAL16, NO_VAL = 0xfffe, 0xfffffffe
local PARTITION_SUBMIT, PARTITION_SCHED = 1, 2

-- nil for a 32-bit field that is unset or infinite.
function M.number(value)
  return value and value < NO_VAL and value or nil
end

local function short(value)
  return value and value < NO_VAL16 and value or nil
end

function M.split(list)
  local items = {}
  for item in list:gmatch("[^,]+") do
    items[#items + 1] = item
  end
  return items
end

-- The options that the plugin passed on, with _ for - in their names: tee, tee_image and so on.
function M.options(job)
  local options = {}
  for _, entry in pairs(job.spank_job_env or options) do
    local name, value = entry:match("^SPANK_STEE_([%u_]+)=(.+)$")
    if name then
      options[name:lower()] = value
    end
  end
  return options
end

-- A batch job's script and environment; other jobs show neither. Slurm builds both at each read.
function M.batch(job)
  local script = job.script
  return script, script and job.environment
end

-- The fewest CPUs that the job can get on a node: if it has only one, and in any case.
function M.cpus(job)
  local per_node = math.max(1, short(job.pn_min_cpus) or 1, short(job.cpus_per_task) or 1)
  return math.max(per_node, M.number(job.min_cpus) or 1), per_node
end

-- How many tasks of an array such as 1-9:2,12%4 could run at once, or 1 for an ordinary job.
function M.copies(job)
  local tasks = job.array_inx
  if not tasks then
    return 1
  end
  local count = 0
  for first, last, step in tasks:match("^[^%%]*"):gmatch("(%d+)%-?(%d*):?(%d*)") do
    local span = (tonumber(last) or tonumber(first)) - tonumber(first)
    count = count + math.floor(span / math.max(1, tonumber(step) or 1)) + 1
  end
  return math.max(1, math.min(count, tonumber(tasks:match("%%0*([1-9]%d*)") or count)))
end

-- How the job may be spread: whether it must be, over how many nodes at most, and its tasks.
function M.spread(job)
  local most, tasks_per_node = M.number(job.max_nodes), short(job.ntasks_per_node)
  local tasks = M.number(job.num_tasks)
  if tasks and tasks_per_node and tasks_per_node > 0 then
    most = most or math.ceil(tasks / tasks_per_node)
  end
  return {
    needed = M.needs_several_nodes(job),
    most = most ~= 0 and most or nil,
    tasks = tasks,
    tasks_per_node = tasks_per_node,
    task_cpus = math.max(1, short(job.cpus_per_task) or 1),
  }
end

function M.needs_several_nodes(job)
  local nodes, listed = job.min_nodes or NO_VAL, job.req_nodes or ""
  local tasks_per_node = short(job.ntasks_per_node) or 0
  return (nodes ~= NO_VAL and nodes > 1)
    or (tasks_per_node > 0 and (M.number(job.num_tasks) or 0) > tasks_per_node)
    or listed:find(",", 1, true) ~= nil
    or listed:find("%[%d+%-") ~= nil
end

-- Whether a job gets all the CPUs of the partition's average node, and how many those are.
function M.takes_whole_node(partition, cpus, exclusive)
  local node_cpus = math.floor(partition.total_cpus / math.max(1, partition.total_nodes))
  return exclusive or partition.max_share == 0 or cpus >= node_cpus, node_cpus
end

function M.accepts_jobs(partition)
  return partition.state_up % (2 * PARTITION_SUBMIT) >= PARTITION_SUBMIT
end

function M.starts_jobs(partition)
  return partition.state_up >= PARTITION_SCHED
end

function M.default_partition(part_list)
  for name, partition in pairs(part_list) do
    if partition.flag_default == 1 then
      return name
    end
  end
end

-- After the filter has run, Slurm moves a job from a closed partition to its Alternate.
function M.open_partition(part_list, name)
  local seen = {}
  while part_list[name] and not M.accepts_jobs(part_list[name]) and not seen[name] do
    seen[name] = true
    name = part_list[name].alternate or name
  end
  return name
end

-- The partitions in a list, each replaced by the one that would really take the job.
function M.open_partitions(part_list, list)
  local names, seen = {}, {}
  for _, listed in ipairs(M.split(list)) do
    local name = M.open_partition(part_list, listed)
    if not seen[name] then
      names[#names + 1], seen[name] = name, true
    end
  end
  return names
end

-- The partitions that the user chose, by name or through a reservation, or nil.
function M.chosen_partitions(job_desc, part_list)
  local list = job_desc.partition
  -- Snakemake, known by its comment, names the default partition where its user has named none.
  local by_snakemake = list and (job_desc.comment or ""):find("^rule_")
  if not list or list == "" or (by_snakemake and list == M.default_partition(part_list)) then
    local reservation = slurm.reservations and slurm.reservations[job_desc.reservation or ""]
    list = reservation and reservation.partition
  end
  return list and list:find("[^,]") and M.open_partitions(part_list, list) or nil
end

return M
