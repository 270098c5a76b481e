//! Finds a document's operations.

use hivemesh_addon_sdk::{Json, Object};

use super::document::Document;
use super::error::{DescribeError, ResolveError};
use super::scalar;
use crate::backend::external::toolset::plain_name;
use crate::backend::external::values::items;

const METHODS: [&str; 9] = ["GET", "PUT", "POST", "DELETE", "OPTIONS", "HEAD", "PATCH", "TRACE", "QUERY"];
const OTHER_KEYS_OF_A_PATH: [&str; 5] =
    ["summary", "description", "servers", "parameters", "additionalOperations"];
/// Azure's documents have the second, for paths that differ only in their query.
const KEYS_WITH_PATHS: [&str; 2] = ["paths", "x-ms-paths"];

/// An operation as the document has it.
#[derive(Clone)]
pub struct OperationSpec {
    pub method: String,
    pub path: String,
    /// What the operations of this path share.
    pub item: Object,
    /// The operation's own object.
    pub members: Object,
}

#[derive(Default)]
pub struct Operations {
    pub found: Vec<OperationSpec>,
    /// Paths and operations, each with why it cannot be read.
    pub unreadable: Vec<(String, DescribeError)>,
}

impl OperationSpec {
    pub fn label(&self) -> String {
        format!("{} {}", self.method, self.path)
    }

    pub fn id(&self) -> String {
        scalar::text_at(&self.members, "operationId")
            .unwrap_or_else(|| plain_name(&format!("{} {}", self.method.to_lowercase(), self.path)))
    }

    pub fn tags(&self) -> Vec<String> {
        self.members.get("tags").map(items).unwrap_or_default().iter().filter_map(scalar::text).collect()
    }

    /// The declarations of its own parameters, and then of its path's.
    pub fn parameters(&self, document: &Document) -> Result<Vec<Object>, DescribeError> {
        let mut all = Vec::new();
        for list in [&self.members, &self.item].into_iter().filter_map(|scope| scope.get("parameters")) {
            if list.is_null() {
                continue;
            }
            for declaration in document.followed(list)?.array().ok_or(DescribeError::ParametersNotAList)? {
                all.push(document.resolved(&declaration)?);
            }
        }
        Ok(all)
    }
}

impl Operations {
    pub fn of(document: &Document) -> Result<Self, ResolveError> {
        let mut operations = Self::default();
        for key in KEYS_WITH_PATHS {
            let paths = document.resolved_at(&document.top, key)?;
            for (path, item) in paths.iter().filter(|(path, _)| !path.starts_with("x-")) {
                if let Err(error) = operations.add_path(document, &path, item) {
                    operations.unreadable.push((path.into_owned(), error));
                }
            }
        }
        Ok(operations)
    }

    fn add_path(&mut self, document: &Document, path: &str, item: &Json) -> Result<(), DescribeError> {
        let item = object(document, item)?;
        let mut declared = Vec::new();
        for (key, operation) in item.iter() {
            let method = key.to_uppercase();
            if METHODS.contains(&&*method) {
                declared.push((method, operation.clone()));
            } else if !OTHER_KEYS_OF_A_PATH.contains(&&*key) && !key.starts_with("x-") {
                self.unreadable.push((format!("{key} {path}"), DescribeError::UnknownMethod));
            }
        }
        // Of operations with one id, the first keeps the name, so the order must not depend on the file's.
        declared.sort_by_key(|(method, _)| METHODS.iter().position(|known| known == method));
        let additional = document.resolved_at(&item, "additionalOperations")?;
        declared
            .extend(additional.iter().map(|(method, operation)| (method.into_owned(), operation.clone())));

        for (method, operation) in declared {
            match object(document, &operation) {
                Ok(members) => self.found.push(OperationSpec {
                    method,
                    path: path.to_owned(),
                    item: item.clone(),
                    members,
                }),
                Err(error) => self.unreadable.push((format!("{method} {path}"), error)),
            }
        }
        Ok(())
    }
}

fn object(document: &Document, value: &Json) -> Result<Object, DescribeError> {
    if !value.is_object() {
        return Err(DescribeError::NotAnObject);
    }
    Ok(document.resolved(value)?)
}
