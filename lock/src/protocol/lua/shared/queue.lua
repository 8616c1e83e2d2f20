-- Who waits. `queue` (for the lock) and `sleepers` (for a notification) are sorted sets of tokens
-- by arrival. `waiters` has a record for each: '<alive until> <notified: 0 or 1> <channel>'.

local waiters, queue, sleepers = KEYS[3], KEYS[4], KEYS[5]

-- A waiter that has not polled for this long, or for its ttl if that is less, is skipped.
local HEARTBEAT_TIMEOUT_MS = 2000
-- A waiter that gets no message has this long to claim the lock with a poll. Such a waiter polls
-- at least every 300 ms, so it can miss one poll.
local CLAIM_WINDOW_MS = 750

local function ttl_of(token)
  return tonumber(token:match('^rs1 %S+ (%d+)'))
end

local function read_record(token)
  local record = call('HGET', waiters, token)
  if not record then return nil end
  local alive_until, notified, channel = record:match('^(%d+) (%d) (.*)$')
  return { alive_until = tonumber(alive_until), notified = notified == '1', channel = channel }
end

local function write_record(token, record)
  local notified = record.notified and ' 1 ' or ' 0 '
  call('HSET', waiters, token, record.alive_until .. notified .. record.channel)
  call('PEXPIRE', waiters, 2 * HEARTBEAT_TIMEOUT_MS)
end

local function heartbeat(token, channel, notified)
  local alive_until = now() + math.min(ttl_of(token), HEARTBEAT_TIMEOUT_MS)
  write_record(token, { alive_until = alive_until, notified = notified, channel = channel })
  call('PEXPIRE', queue, 2 * HEARTBEAT_TIMEOUT_MS)
  call('PEXPIRE', sleepers, 2 * HEARTBEAT_TIMEOUT_MS)
  return alive_until
end

local function append(set, token)
  local last = call('ZRANGE', set, -1, -1, 'WITHSCORES')[2] or 0
  call('ZADD', set, last + 1, token)
  call('PEXPIRE', set, 2 * HEARTBEAT_TIMEOUT_MS)
end

-- 'listens', 'polls', or nil for a waiter that is gone. PUBLISH also counts subscribers, but only
-- those on this node, while a Cluster sends the message to all. A waiter that it missed could still
-- get the message, and enter. So they are counted first, with nothing published.
local function presence(record)
  if not record or record.alive_until <= now() then return nil end
  if record.channel == '' then return 'polls' end
  local subscribers = redis.pcall('PUBSUB', 'NUMSUB', record.channel)
  if subscribers.err then return 'polls' end
  return subscribers[2] > 0 and 'listens' or nil
end

-- Moves up to `count` live sleepers to the queue.
local function notify(count)
  while count > 0 do
    local token = call('ZPOPMIN', sleepers)[1]
    if not token then return end
    local record = read_record(token)
    if presence(record) then
      record.notified = true
      write_record(token, record)
      append(queue, token)
      count = count - 1
    else
      call('HDEL', waiters, token)
    end
  end
end

local function remove_waiter(token)
  call('HDEL', waiters, token)
  call('ZREM', queue, token)
end

-- Removes up to 100 waiters from `rank` of `set` on, until one that is not long dead. A waiter is
-- otherwise removed only when its turn comes, which behind a long holder may be never. After a stall
-- of the server every heartbeat is late, so one that has only just run out proves nothing.
local function remove_dead(set, rank)
  for _ = 1, 100 do
    local token = call('ZRANGE', set, rank, rank)[1]
    if not token then return end
    local record = read_record(token)
    if record and record.alive_until + HEARTBEAT_TIMEOUT_MS > now() then return end
    call('HDEL', waiters, token)
    call('ZREM', set, token)
    if record and record.notified then notify(1) end
  end
end

-- Hands the lock to the head of the queue for as long as there is room. `caller` is alive whatever
-- its record says. Returns true if nobody is queued and nobody holds the lock exclusively.
local function grant_next(caller)
  -- A notified holder whose lease ran out may not have acted on its notification.
  if not value and call('HDEL', waiters, 'notified') == 1 then notify(1) end
  while not (value and (value == '' or mode_of(value) == 'x')) do
    local token = call('ZRANGE', queue, 0, 0)[1]
    if not token then return true end
    local record = read_record(token)
    local state = token == caller and 'polls' or presence(record)
    if state and not has_room(mode_of(token)) then return false end
    remove_waiter(token)
    if state then
      local ttl = ttl_of(token)
      add_holder(token, state == 'listens' and ttl or math.min(ttl, CLAIM_WINDOW_MS))
      if record.notified and call('EXISTS', sleepers) == 1 then
        call('HSET', waiters, 'notified', token)
        call('PEXPIRE', waiters, 2 * HEARTBEAT_TIMEOUT_MS)
      end
      if state == 'listens' then redis.pcall('PUBLISH', record.channel, token .. '\n' .. lock) end
    elseif record and record.notified then
      notify(1)
    end
  end
  return false
end

-- One holder's token, a min_hold's value, or '' for another client's.
local function some_holder()
  return is_group() and call('ZRANGE', group, -1, -1)[1] or value or ''
end
