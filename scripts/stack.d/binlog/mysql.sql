stop replica;
change replication source to source_host = '127.0.0.1', source_port = @OTHER_PORT@, source_user = 'stack',
  source_password = '@BINLOG_PASSWORD@', source_auto_position = 1, source_connect_retry = 1,
  source_retry_count = 86400, get_source_public_key = 1;
start replica;
