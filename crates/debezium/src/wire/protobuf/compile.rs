//! Compiles a registered `.proto` file.

use std::collections::HashMap;

use prost_reflect::FileDescriptor;
use protox::Compiler;
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};

use crate::Registered;
use crate::error::DecodeError;

const ROOT: &str = "registered.proto";

/// A schema imports these without the registry holding them. Each has only the fields that are read.
const IMPORTS: [(&str, &str); 4] = [
    (
        "confluent/meta.proto",
        r#"package confluent; import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }"#,
    ),
    (
        "confluent/type/decimal.proto",
        "package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    ("google/type/date.proto", "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    (
        "google/type/timeofday.proto",
        "package google.type;
        message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
];

pub fn compile(registered: &Registered) -> Result<FileDescriptor, DecodeError> {
    let imports = IMPORTS.map(|(name, text)| (name.to_owned(), format!("syntax = \"proto3\"; {text}")));
    let own = registered.references.iter().cloned().chain([(ROOT.to_owned(), registered.text.clone())]);
    let mut files = ChainFileResolver::new();
    files.add(Sources(imports.into_iter().chain(own).collect()));
    files.add(GoogleFileResolver::new());
    let mut compiler = Compiler::with_file_resolver(files);
    compiler.open_file(ROOT).map_err(|error| DecodeError::new(format!("it is not a Protobuf schema: {error}")))?;
    compiler.descriptor_pool().get_file_by_name(ROOT).ok_or_else(|| DecodeError::expected("a Protobuf schema"))
}

/// The files' texts, by name.
struct Sources(HashMap<String, String>);

impl FileResolver for Sources {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        File::from_source(name, self.0.get(name).ok_or_else(|| protox::Error::file_not_found(name))?)
    }
}
