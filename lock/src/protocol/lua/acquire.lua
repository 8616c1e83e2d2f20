-- One step towards a lock. ARGV: token, milliseconds, channel or '', and the step:
--   try   takes the lock if that overtakes nobody
--   join  the same, or else joins the queue; sent once for a token, never again
--   poll  claims the lock if it was handed to the token, or else is its heartbeat; never joins
-- Returns 1 for a grant, or {state, milliseconds left, a holder, rank in the queue or -1, the channel
-- on which a hand-over will be announced or ''}.
local token, ms, channel, step = own_token, tonumber(ARGV[2]), ARGV[3], ARGV[4]
local mode = mode_of(token)

local function refusal(state)
  local left = time_left()
  local rank = step ~= 'try' and call('ZRANK', queue, token) or -1
  return { left == -1 and 'data' or state, left, some_holder(), rank, channel }
end

if step == 'poll' then
  if not holds(token) then
    local entry = read_entry(token)
    -- The sorted sets can expire before the entries do, so an entry alone proves nothing.
    local is_waiting = entry and (call('ZSCORE', queue, token) or call('ZSCORE', sleepers, token))
    if not is_waiting then return refusal('gone') end
    local renewed = heartbeat(token, channel, entry.notified)
    channel = renewed.channel
    -- Once a second, each waiter clears away the dead at the heads of the sets and right behind it.
    if math.floor(renewed.alive_until / 1000) ~= math.floor(entry.alive_until / 1000) then
      for _, set in ipairs({ queue, sleepers }) do
        remove_dead(set, 0)
        local rank = call('ZRANK', set, token)
        if rank then remove_dead(set, rank + 1) end
      end
    end
    grant_next(token)
  end
  return holds(token) and extend(token, ms) or refusal('busy')
end

local theirs = value and mode_of(value)
if mode ~= 'x' and theirs and theirs:find('^[rp]') and theirs ~= mode then
  return { 'mismatch', 0, value, -1, '' }
end
if grant_next() and has_room(mode) then
  add_holder(token, ms)
  return 1
end
if step == 'join' and time_left() ~= -1 then
  channel = heartbeat(token, channel, false).channel
  append(queue, token)
end
return refusal('busy')
