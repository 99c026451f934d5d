-- Looks up slowdowns, node sizes and waits in the table that the service publishes.
-- predictor/slurm_tee/placement/table.py writes it, and describes the format.
-- Every answer may be nil, and none bears on what protection a job gets.

local accounting = require("slurm_tee.accounting")
local history = require("slurm_tee.history")
local watch = require("slurm_tee.watch")

local M = {}

local MAX_FIGURE = 1e12

local function numbers(text, per_row)
  local list = {}
  for word in text:gmatch("%S+") do
    local value = tonumber(word)
    assert(value and value >= 0 and value < MAX_FIGURE, "a figure is out of range")
    list[#list + 1] = value
  end
  assert(#list % per_row == 0, "a line is incomplete")
  return list
end

local LINES = {
  expires = function(into, _, rest)
    into.expires = assert(numbers(rest, 1)[1])
  end,
  memory = function(into, name, rest)
    into.memory[name] = math.floor(numbers(rest, 1)[1])
  end,
  partition = function(into, name, rest)
    local platform, capacity = rest:match("^(%S+)(.*)$")
    local total = numbers(capacity, 3)
    into.partitions[name] = {
      platform = platform,
      protection = platform:match("^[^:]*"),
      cpus = math.max(1, total[1]),
      mib = math.max(1, total[2]),
      gres = math.max(1, total[3]),
      nodes = {},
      free = {},
      sent_share = 0,
      sent_work = 0,
    }
  end,
  nodes = function(into, name, rest)
    into.partitions[name].nodes = numbers(rest, 2)
  end,
  free = function(into, name, rest)
    into.partitions[name].free = numbers(rest, 2)
  end,
  prior = function(into, platform, rest)
    local cpus, basis, steps = assert(rest:match("^(%d+) (%l+)(.*)$"))
    local rows = into.priors[platform] or {}
    rows[#rows + 1] = { cpus = tonumber(cpus), basis = basis, text = steps }
    into.priors[platform] = rows
  end,
}

local function empty()
  return { expires = 0, memory = {}, partitions = {}, priors = {} }
end

local function parse(first, rest)
  assert(first:find("^slurm%-tee placement 1 "), "it is from another release")
  assert(rest:sub(-5) == "\nend\n", "it is cut short")
  local table_ = empty()
  for line in rest:sub(1, -5):gmatch("[^\n]+") do
    local kind, name, figures = line:match("^(%l+) (%S+) ?(.*)$")
    assert(LINES[kind], "it has an unknown line")(table_, name, figures)
  end
  return table_
end

local Forecast = {}
Forecast.__index = Forecast

-- Returns a function of the policy, which gives the current forecast.
-- It looks for new tables at most once a second.
function M.watch()
  local read, read_limits = watch(parse), watch(accounting.parse)
  local current = { workloads = {} }
  return function(site)
    local now = os.time()
    if now ~= current.now or site ~= current.site then
      local published = read(site.service_dir .. "/placement") or empty()
      local fresh = now <= published.expires
      history.close(current.workloads)
      current = setmetatable({
        now = now,
        site = site,
        published = published,
        fresh = fresh,
        memory = fresh and published.memory or site.memory,
        limits = read_limits(site.service_dir .. "/limits") or {},
        workloads = history.open(site.service_dir .. "/workloads"),
      }, Forecast)
    end
    return current
  end
end

function Forecast:runs(uid, name)
  return history.find(self.workloads, uid, name)
end

-- Most of the table is these figures, and few rows are used before the next table comes.
local function steps_of(row)
  if not row.steps then
    local ok, steps = pcall(numbers, row.text, 5)
    row.steps = ok and steps or {}
  end
  return row.steps
end

-- Where the first step of at least that size begins, or else the last. Long strides come first.
local function step_for(steps, mib)
  local at = 1
  while steps[at + 45] and steps[at + 40] < mib do
    at = at + 45
  end
  while steps[at + 5] and steps[at] < mib do
    at = at + 5
  end
  return at
end

-- Slowdowns age well, so a stale table still gives them.
function Forecast:predict(name, protection, cpus, mib, runs, numa)
  local partition = self.published.partitions[name]
  local priors = self.published.priors
  local platform = partition and partition.protection == protection and partition.platform
  if platform and numa and priors[platform .. ":" .. numa] then
    platform = platform .. ":" .. numa
  end
  local rows = priors[platform]
  if not rows then
    return nil
  end
  mib = mib or partition.nodes[2] or math.huge
  local row = 1
  while rows[row + 1] and rows[row].cpus < cpus do
    row = row + 1
  end
  local steps = steps_of(rows[row])
  if #steps == 0 then
    return nil
  end
  local at = step_for(steps, mib)
  local prediction = {
    slowdown = steps[at + 1],
    high = steps[at + 2],
    startup = steps[at + 3],
    startup_high = steps[at + 4],
    basis = rows[row].basis,
  }
  local run = history.nearest(runs, cpus, mib)
  if run then
    prediction.native = run.native
    local slowdown, high, basis = history.figures(run, platform)
    if basis and slowdown < MAX_FIGURE and high < MAX_FIGURE then
      prediction.slowdown, prediction.high, prediction.basis = slowdown, high, basis
    end
  end
  return prediction
end

-- The queue and the nodes do not age well.
function Forecast:current(name)
  return self.fresh and self.published.partitions[name] or nil
end

-- False only if the partition is known to have no node that large.
function Forecast:fits(name, cpus, mib)
  local partition = self:current(name)
  local nodes = partition and partition.nodes or {}
  for at = 1, #nodes, 2 do
    if nodes[at] >= cpus and nodes[at + 1] >= (mib or 0) then
      return true
    end
  end
  return #nodes == 0
end

local function free_at(steps, share)
  for at = 1, #steps, 2 do
    if steps[at + 1] + 1e-6 >= share then
      return steps[at]
    end
  end
end

-- The seconds until the job could start, and the share of the partition that it would take.
-- The wait is infinite where no node is in service.
function Forecast:wait(name, cpus, mib, gres)
  local partition = self:current(name)
  if not partition then
    return nil
  end
  mib = mib or partition.nodes[2] or 0
  local share = math.max(cpus / partition.cpus, mib / partition.mib, (gres or 0) / partition.gres)
  share = math.min(1, share)
  local start = free_at(partition.free, partition.sent_share + share)
  local delay = start and 0 or partition.sent_work
  start = start or free_at(partition.free, share) or math.huge
  return math.max(0, start - self.now) + delay, share
end

-- Counts a job that the table doesn't know yet, or a burst would all go to one partition.
function Forecast:add(name, share, seconds)
  local partition = self:current(name)
  if partition then
    partition.sent_share = partition.sent_share + share
    partition.sent_work = partition.sent_work + share * seconds
  end
end

return M
