insert into users (email, api_key)
values ('ada@example.com', 'ada-key'), ('grace@example.com', 'grace-key');

insert into notes (user_id, title, body)
select id, 'Engine', 'It weaves algebraic patterns as the loom weaves flowers.'
from users where email = 'ada@example.com';
