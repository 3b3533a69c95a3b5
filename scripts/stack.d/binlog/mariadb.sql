stop slave;
change master to master_host = '127.0.0.1', master_port = @OTHER_PORT@, master_user = 'stack',
  master_password = '@BINLOG_PASSWORD@', master_use_gtid = slave_pos, master_connect_retry = 1;
start slave;
