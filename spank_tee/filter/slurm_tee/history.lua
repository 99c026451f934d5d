-- Looks a workload up in the service's hash table on disk, which is never read whole.
-- predictor/slurm_tee/placement/table.py writes it, and describes the format.

local M = {}

local HEADER_BYTES, OFFSET_BYTES, MAX_BUCKET_BYTES = 64, 10, 1048576
local NAME_BYTES = 256
local MODULUS = 17592186044399 -- 256 times this is still exact in a double

local function hash(text)
  local value = 0
  for index = 1, #text do
    value = (value * 256 + text:byte(index)) % MODULUS
  end
  return value
end

-- The table as it is now. A later one replaces the file, and doesn't change this one.
function M.open(path)
  local file = io.open(path, "rb")
  local header = file and file:read(HEADER_BYTES) or ""
  return {
    file = file,
    buckets = tonumber(header:match("^slurm%-tee workloads 1 ([1-9]%d*)") or ""),
  }
end

function M.close(workloads)
  if workloads.file then
    workloads.file:close()
  end
end

local function read_bucket(workloads, key)
  local file, buckets = workloads.file, workloads.buckets
  if not buckets or not file:seek("set", HEADER_BYTES + key % buckets * OFFSET_BYTES) then
    return nil
  end
  local first, last = (file:read(2 * OFFSET_BYTES) or ""):match("^(%d+) (%d+) $")
  local size = first and last - first
  if size and size > 0 and size <= MAX_BUCKET_BYTES and file:seek("set", tonumber(first)) then
    return file:read(size)
  end
end

local function ratio(a, b)
  return a > b and a / b or b / a
end

-- The past runs of a user's workload: a list of { cpus, mib, native, figures }, one for each size.
function M.find(workloads, uid, name)
  local runs = {}
  local key = hash(("%d:"):format(uid) .. name:sub(1, NAME_BYTES))
  local bucket = read_bucket(workloads, key) or ""
  local prefix = ("\n%.0f %d "):format(key, uid)
  local _, stop = bucket:find(prefix, 1, true)
  while stop do
    local cpus, mib, native, figures = bucket:match("^(%d+) (%d+) (%d+%.%d+)([^\n]*)", stop + 1)
    if cpus then
      native = tonumber(native)
      runs[#runs + 1] = {
        cpus = tonumber(cpus),
        mib = tonumber(mib),
        native = native > 0 and native,
        figures = figures,
      }
    end
    _, stop = bucket:find(prefix, stop, true)
  end
  return runs
end

-- The size nearest to the job's, within a factor of two: Slurm rounds CPUs up to whole cores.
function M.nearest(runs, cpus, mib)
  local best, least = nil, math.huge
  for _, run in ipairs(runs) do
    local by_cpus, by_memory = ratio(run.cpus, cpus), ratio(run.mib, mib)
    if by_cpus <= 2 and by_memory <= 2 and by_cpus * by_memory < least then
      best, least = run, by_cpus * by_memory
    end
  end
  return best
end

-- A run's slowdown, its upper bound and their basis on a platform, or nil.
function M.figures(run, platform)
  local _, stop = run.figures:find(" " .. platform .. "=", 1, true)
  if stop then
    local slowdown, high, basis = run.figures:match("^(%d+%.%d+),(%d+%.%d+),(%l+)", stop + 1)
    return tonumber(slowdown or ""), tonumber(high or ""), basis
  end
end

return M
