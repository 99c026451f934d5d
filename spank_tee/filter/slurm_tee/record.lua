-- The decision, kept in the job's admin comment, which users can't write:
--   slurm-tee(partition=sev levels=high slowdown=1.06 basis=prior mem=1000 time=60)

local M = {}

local FIELDS = {
  "partition",
  "tee",
  "levels",
  "slowdown",
  "basis",
  "run",
  "mem",
  "mem_per_cpu",
  "time",
  "time_min",
}
local PATTERN = "slurm%-tee%(([^)]*)%)"

function M.read(comment)
  local text = comment and comment:match(PATTERN)
  if not text then
    return nil
  end
  local record = {}
  for key, value in text:gmatch("([%l_]+)=(%S+)") do
    record[key] = value
  end
  return record
end

-- Returns the comment with the record in it, and the site's own text as it was.
function M.write(comment, record)
  local pairs_ = {}
  for _, key in ipairs(FIELDS) do
    local value = record[key]
    if value then
      pairs_[#pairs_ + 1] = key
        .. "="
        .. (type(value) == "number" and ("%d"):format(value) or value)
    end
  end
  local text = "slurm-tee(" .. table.concat(pairs_, " ") .. ")"
  if not comment or comment == "" then
    return text
  end
  local first, last = comment:find(PATTERN)
  if first then
    return comment:sub(1, first - 1) .. text .. comment:sub(last + 1)
  end
  -- Many sites keep a JSON object here, and it must still parse.
  local members = comment:match("^%s*{(.*)}%s*$")
  if members then
    return "{" .. members .. (members:find("%S") and "," or "") .. '"tee":"' .. text .. '"}'
  end
  return comment .. " " .. text
end

return M
