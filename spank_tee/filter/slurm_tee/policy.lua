-- The site's policy, as `stee config apply` wrote it.

local kinds = require("slurm_tee.kinds")
local watch = require("slurm_tee.watch")

local FORMAT = 1

local M = {}

local function resolve_kind(row)
  row.kind = assert(kinds[row.kind], "it has an unknown kind of TEE; run `stee config apply`")
end

local function parse(_, source)
  local site = assert((loadstring or load)(source, "=policy"))()
  assert(site.format == FORMAT, "it is from another release; run `stee config apply`")
  resolve_kind(site.unlisted)
  for _, row in pairs(site.partitions) do
    resolve_kind(row)
  end
  return site
end

function M.watch(path)
  local read = watch(parse)
  return function()
    return read(path) or error(path .. " is missing or damaged; run `stee config apply`", 0)
  end
end

-- A partition's protection, its kind (a row of kinds.lua), and what it satisfies.
function M.row(site, name)
  return site.partitions[name] or site.unlisted
end

return M
