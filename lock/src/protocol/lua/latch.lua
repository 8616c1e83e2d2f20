-- One step of a wait for a latch to open. It makes the latch if there is none, and keeps it for the
-- step's milliseconds. Own ARGV: the latch's count, and a name to count first or ''.
-- The names that have counted are in `group`. Its member '' has the latch's expiry, for sweep.lua.
local count, name = ARGV[5], ARGV[6]
local prefix = 'rs1 latch ' .. count .. ' '
if value and value:sub(1, #prefix) ~= prefix then return reply('mismatch') end

local left = tonumber(value and value:sub(#prefix + 1) or count)
local kept = math.max(ms, time_left())
if not value then call('DEL', group) end
call('ZADD', group, digits(now() + kept), '')
keep(group, kept + 1)
if left > 0 then
  if name ~= '' then call('ZADD', group, 0, name) end
  -- The names decide. If Redis has lost only them, a number that just falls would count one twice.
  left = math.max(tonumber(count) - (call('ZCARD', group) - 1), 0)
end
set_value(prefix .. digits(left), kept)

if left == 0 then
  stop_waiting(sleepers)
  dismiss(sleepers, '+inf')
  return reply('done')
end
if step ~= 'try' then wait_in(sleepers, 0) end
return reply('busy', sleepers)
