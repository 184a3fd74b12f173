-- Runs on SQLite and on PostgreSQL.
create table orders (
    id integer primary key,
    customer text not null,
    status text not null check (status in ('new', 'shipped'))
);

insert into orders values (1041, 'Ada', 'shipped'), (1042, 'Grace', 'new'), (1043, 'Linus', 'new');
