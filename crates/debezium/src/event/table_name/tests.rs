use super::*;

fn names(prefix: Option<&str>, delimiter: Option<&str>, class: Option<&str>) -> TableNames {
    let [topic_prefix, topic_delimiter, class] = [prefix, delimiter, class].map(|text| text.map(String::from));
    TableNames::new(&Settings { topic_prefix, topic_delimiter, class, ..Settings::default() })
}

/// The table and its alias.
fn resolve(names: &mut TableNames, topic: &str, hints: NameHints<'_>) -> String {
    let name = names.get(topic, hints).unwrap();
    name.alias.as_ref().map_or(name.id.to_string(), |alias| format!("{} or {alias}", name.id))
}

fn schema_named(name: &str) -> NameHints<'_> {
    NameHints { schema_name: Some(name), ..NameHints::default() }
}

#[test]
fn the_topic_names_the_table_whatever_its_delimiter() {
    let sql_server = Some("SqlServerConnector");
    for (prefix, delimiter, class, topic, expected) in [
        (None, None, None, "eu.db.sales.order_lines", ["eu.db", "sales", "sales", "order_lines"]),
        (None, None, None, "orders", ["", "public", "public", "orders"]),
        (None, Some("_"), None, "db_sales_order_lines", ["db", "sales", "sales", "order_lines"]),
        (Some("eu_db"), Some("_"), None, "eu_db_sales_order_lines", ["eu_db", "sales", "sales", "order_lines"]),
        (Some("db"), Some("-"), None, "db-orders", ["db", "public", "public", "orders"]),
        (Some("db"), None, None, "db.east.dbo.stores", ["db", "east", "dbo", "stores"]),
        (None, None, sql_server, "eu.db.east.dbo.stores", ["eu.db", "east", "dbo", "stores"]),
        (None, None, sql_server, "db.dbo.stores", ["db", "dbo", "dbo", "stores"]),
        (Some("db"), Some("_"), sql_server, "db_east_dbo_my_stores", ["db", "east", "dbo", "my_stores"]),
    ] {
        let name = names(prefix, delimiter, class).get(topic, NameHints::default()).unwrap();
        let Names { source_name, database, schema, table } = name.names();
        assert_eq!([source_name, database, schema, table], expected, "{topic}");
    }
}

#[test]
fn a_renamed_topic_keeps_the_first_name_as_an_alias() {
    let names = &mut names(None, None, None);
    assert_eq!(resolve(names, "sales", schema_named("db.shop.orders.Key")), "public.sales or shop.orders");
    let logical =
        NameHints { physical_table: Some("db.a.orders"), added: [None, None, Some("orders")], ..NameHints::default() };
    assert_eq!(resolve(names, "db.all.sales", logical), "all.sales or a.orders");
    let of_shard = NameHints { added: [Some("shard_2"), None, Some("orders")], ..NameHints::default() };
    assert_eq!(resolve(names, "orders", of_shard), "public.orders or shard_2.orders");
}

#[test]
fn a_name_that_was_only_adjusted_is_no_alias() {
    let names = &mut names(None, None, None);
    for schema in ["my_db.public.my_prices.Key", "my_u002ddb.public.my_u005fprices.Value", "com.example.Price"] {
        let hints = NameHints { added: [None, None, Some("my prices")], ..schema_named(schema) };
        assert_eq!(resolve(names, "my-db.public.my_prices", hints), "public.my_prices");
    }
}

#[test]
fn a_tombstone_follows_rows_that_name_their_table_or_is_refused() {
    let names = &mut names(None, None, None);
    let dog = NameHints { added: [None, None, Some("dogs")], ..schema_named("db.pets.dogs.Key") };
    assert_eq!(resolve(names, "db.x.all", dog), "pets.dogs or x.all");
    assert_eq!(resolve(names, "db.x.all", schema_named("db.pets.dogs.Key")), "pets.dogs or x.all");
    assert!(names.get("db.x.all", NameHints::default()).is_err());
}
