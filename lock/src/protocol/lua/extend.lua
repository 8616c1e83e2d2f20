-- Extends a lease that is in a group, or that has a record: 1 if it did, 0 if the lease is gone.
-- Own KEYS: group. ARGV: token, milliseconds.
-- A reader may have been upgraded and downgraded since this was sent, and so have lost its note.
for _, token in ipairs({ own_token, without_note(own_token) }) do
  if holds(token) then return extend(token, tonumber(ARGV[2])) end
end
return 0
