-- The site's policy, as `stee config apply` wrote it.

local watch = require("slurm_tee.watch")

local FORMAT = 1

local M = {}

local function parse(_, source)
  local site = assert((loadstring or load)(source, "=policy"))()
  assert(site.format == FORMAT, "it is from another release; run `stee config apply`")
  return site
end

function M.watch(path)
  local read = watch(parse)
  return function()
    return read(path) or error(path .. " is missing or damaged; run `stee config apply`", 0)
  end
end

-- A partition's protection, its kind (native, sev or sgx), and what it satisfies.
function M.row(site, name)
  return site.partitions[name] or site.unlisted
end

return M
