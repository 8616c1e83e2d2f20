-- One step of a wait for a latch to open. It makes the latch if there is none, and keeps a closed one
-- for the step's milliseconds. It answers with the latch's id, which is the time of its creation.
-- Own KEYS: blocked, for that id. Own ARGV: the count, milliseconds to keep it once it opens, and perhaps a
-- name to count first.
-- The names that have counted are in `group`. Its member '' has the latch's expiry, for sweep.lua.
local id_key, count, open_ms, name = KEYS[8], ARGV[5], tonumber(ARGV[6]), ARGV[7]
local prefix = 'rs1 latch ' .. count .. ' '
if value and value:sub(1, #prefix) ~= prefix then return reply('mismatch') end

local id = value and call('GET', id_key) or digits(now_micros())
local left, kept = 0, math.max(time_left(), 1)
if value ~= prefix .. '0' then
  if not value then call('DEL', group) end
  if name then call('ZADD', group, 0, name) end
  -- The names decide. If Redis has lost only them, a number that just falls would count one twice.
  local names = call('ZCARD', group) - (call('ZSCORE', group, '') and 1 or 0)
  left = math.max(tonumber(count) - names, 0)
  -- Another of its users may have asked to keep it for longer.
  if kept <= ms then kept = left == 0 and open_ms or ms end
  call('ZADD', group, digits(now() + kept), '')
  keep(group, kept + 1)
  set_value(prefix .. digits(left), kept)
end
-- This writes even if the latch was open already, so that WAIT counts it.
set_for(id_key, id, kept + 1)

if left == 0 then
  stop_waiting(sleepers)
  dismiss(sleepers, '+inf')
  return reply('done')
end
if step ~= 'try' then wait_in(sleepers, 0) end
return reply('busy', sleepers, nil, id)
