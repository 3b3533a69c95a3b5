set sql_log_bin = 0;
create user if not exists stack@'127.0.0.1' identified by '@BINLOG_PASSWORD@';
grant all on *.* to stack@'127.0.0.1';
