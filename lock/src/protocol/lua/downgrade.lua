-- Turns a writer into a reader, and lets in the readers at the head of the queue. ARGV: token.
if not holds(own_token) then return 0 end
if not is_group() then
  form_group()
  value = marker('r', 1, 0)
end
call('HDEL', waiters, 'notified')
prune_group()
grant_next()
return 1
