-- Returns every key as { database, name, milliseconds to live or 0, value in the form of DUMP }.
-- No key changes or expires while a script runs.
local entries = {}
for database = 0, 15 do
  redis.call('SELECT', database)
  for _, key in ipairs(redis.call('KEYS', '*')) do
    local value, ttl = redis.call('DUMP', key), redis.call('PTTL', key)
    if value and ttl ~= 0 then
      entries[#entries + 1] = { database, key, math.max(ttl, 0), value }
    end
  end
end
return entries
