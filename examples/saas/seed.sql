insert into tenants (slug, trial_ends_at)
values ('acme', now() + interval '14 days'), ('globex', now() + interval '14 days');

insert into users (tenant_id, email, role)
values (1, 'ada@acme.test', 'admin'), (1, 'bob@acme.test', 'member'), (2, 'eve@globex.test', 'admin');

-- Everyone's password is "password1".
update users set password_hash = '82a58ed039a4507c2295e6555a60965a6b4372a160773fec51f388d4739fc097';
