//! MySQL's and MariaDB's positions, from made-up records.
