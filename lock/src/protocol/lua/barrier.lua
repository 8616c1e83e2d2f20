-- One step of a member's wait at a barrier. Own ARGV: the number of the round, from 1.
-- A member has arrived while it is among the sleepers, with the round as its score. Its token there is
-- always the same, so it cannot count twice. The last to arrive completes the round, and leads it.
local round = tonumber(ARGV[5])

local function member_of(sleeper)
  return sleeper:match('^(.*)\twaits$') or sleeper
end

local member = member_of(token)
if not holds(member) then return reply('lost') end
local mode, id = mode_of(member), member:match('^rs1 x %d+ (%S+)')
local parties, joined, complete = tonumber(mode:sub(2)), marked()

local function have_all_arrived()
  local arrived = call('ZCOUNT', sleepers, digits(round), '+inf')
  if arrived < parties then return false end
  -- The members of an earlier barrier at this key may have died while they waited.
  for _, sleeper in ipairs(call('ZRANGEBYSCORE', sleepers, digits(round), '+inf', 'LIMIT', 0, arrived)) do
    if not holds(member_of(sleeper)) then
      call('HDEL', waiters, sleeper)
      arrived = arrived - call('ZREM', sleepers, sleeper)
    end
  end
  return arrived >= parties
end

if complete < round then
  if count_holders() < joined then
    stop_waiting(sleepers)
    dismiss(sleepers, '+inf')
    return reply('broken')
  end
  wait_in(sleepers, round)
  if not have_all_arrived() then
    if step == 'try' then stop_waiting(sleepers) end
    -- No script runs when a member runs out, so the waiter is to look then.
    local first_expiry = is_group() and call('ZRANGE', group, 0, 0, 'WITHSCORES')[2]
    return reply('busy', sleepers, first_expiry and tonumber(first_expiry) - now())
  end
  if not is_group() then form_group() end
  value = marker(mode, joined, round, id)
end

-- It stores the marker even if the round was complete already, so that WAIT counts it.
prune_group()
stop_waiting(sleepers)
dismiss(sleepers, digits(round))
return reply(value:find(':' .. id .. ' ', 1, true) and 'leads' or 'done')
