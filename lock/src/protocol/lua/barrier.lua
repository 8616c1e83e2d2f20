-- One step of a member's wait at a barrier, which is never a try. Own ARGV: the number of the round, from 1,
-- and the id that the member's last step was answered with, or 0.
-- A member has arrived while it is among the sleepers, with the round as its score. Its token there is
-- always the same, so it cannot count twice. The last to arrive leads the round.
--
-- A member that has died still seems to wait, and the process that replaces it may be the last to arrive.
-- So that arrival gets an id, and the round is complete only once each member has answered with it. Until
-- then the field 'arrived' of `waiters` is '<round> <that id> <answers> <the leader's id>'.
local round, answer = tonumber(ARGV[5]), ARGV[6]
-- The field of `waiters` that has this member's answer.
local answer_field = token .. '\tanswer'

local function member_of(sleeper)
  return sleeper:match('^(.*)\twaits$') or sleeper
end

local member = member_of(token)
if not holds(member) then return reply('lost') end
local mode, member_id = mode_of(member), member:match('^rs1 x %d+ (%S+)')
local parties, joined, complete = tonumber(mode:sub(2)), marked()

local function count_arrived()
  return call('ZCOUNT', sleepers, digits(round), '+inf')
end

-- The members of an earlier barrier at this key may have died while they waited. Prompts the others.
local function prompt_members()
  for _, sleeper in ipairs(call('ZRANGEBYSCORE', sleepers, digits(round), '+inf', 'LIMIT', 0, count_arrived())) do
    if not holds(member_of(sleeper)) then
      call('HDEL', waiters, sleeper)
      call('ZREM', sleepers, sleeper)
    elseif sleeper ~= token then
      prompt(sleeper, read_entry(sleeper))
    end
  end
end

-- Returns the id of the last arrival if all have arrived, and the leader's if all have answered too.
local function count_answer()
  if count_arrived() < parties then return nil end
  local noted = call('HGET', waiters, 'arrived') or ''
  local arrival, answers, leader = noted:match('^' .. digits(round) .. ' (%d+) (%d+) (%S+)$')
  answers = tonumber(answers or 0)
  if not arrival then
    prompt_members()
    if count_arrived() < parties then return nil end
    arrival, leader = digits(now_micros()), member_id
  elseif answer == arrival and call('HGET', waiters, answer_field) ~= arrival then
    call('HSET', waiters, answer_field, arrival)
    answers = answers + 1
  end
  call('HSET', waiters, 'arrived', table.concat({ digits(round), arrival, digits(answers), leader }, ' '))
  return arrival, answers >= parties and leader
end

local function end_wait(last_round)
  call('HDEL', waiters, 'arrived', answer_field)
  stop_waiting(sleepers)
  dismiss(sleepers, last_round)
end

if complete < round then
  if count_holders() < joined then
    end_wait('+inf')
    return reply('broken')
  end
  if tonumber(call('ZSCORE', sleepers, token) or 0) ~= round then call('HDEL', waiters, 'arrived') end
  wait_in(sleepers, round)
  local arrival, leader = count_answer()
  if not leader then
    -- No script runs when a member runs out, so the waiter is to look then.
    local first_expiry = is_group() and call('ZRANGE', group, 0, 0, 'WITHSCORES')[2]
    return reply('busy', sleepers, first_expiry and tonumber(first_expiry) - now(), arrival)
  end
  if not is_group() then form_group() end
  value = marker(mode, joined, round, leader)
end

-- It stores the marker even if the round was complete already, so that WAIT counts it.
prune_group()
end_wait(digits(round))
return reply(value:find(':' .. member_id .. ' ', 1, true) and 'leads' or 'done')
