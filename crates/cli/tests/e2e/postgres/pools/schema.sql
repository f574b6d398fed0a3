create type mood as enum ('sad', 'glad');
create table notes (id serial primary key, mood mood not null);
insert into notes (mood) values ('sad'), ('sad');
