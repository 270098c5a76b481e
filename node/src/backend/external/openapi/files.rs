//! The files of one document. They are all in the first one's folder, or on its origin.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use http::{Method, StatusCode};
use reqwest::Url;
use tokio::sync::{mpsc, oneshot};

use super::error::ReadFileError;
use crate::backend::external::http::{Request, Sender, transport_error};
use crate::backend::external::toolset::MAX_DESCRIPTION_SIZE;
use crate::memory::{Account, Intake};
use crate::text_file;

pub const MAX_FILES: usize = 10_000;

pub struct Files {
    /// Of the first file.
    root: Url,
    place: Place,
    /// Where redirects have led, by the names of the files.
    moved: HashMap<String, Url>,
    files_read: usize,
    bytes_read: usize,
}

enum Place {
    /// With its links resolved.
    Folder(PathBuf),
    /// Documents are read on a thread that may block, so another task does the fetching.
    Origin(mpsc::UnboundedSender<Fetch>),
}

pub struct Fetch {
    url: Url,
    reply: oneshot::Sender<Result<Fetched, ReadFileError>>,
}

struct Fetched {
    bytes: Vec<u8>,
    /// After any redirects.
    url: Url,
}

impl Files {
    pub fn on_disk(path: &Path) -> Result<Self, ReadFileError> {
        let path = path.canonicalize()?;
        let root = Url::from_file_path(&path).expect("a canonical path is absolute");
        Ok(Self::new(root, Place::Folder(path.with_file_name(""))))
    }

    /// Reading blocks until the returned future has fetched the file. That future ends when the files are dropped.
    pub fn at_url(root: Url, sender: &Sender) -> (Self, impl Future<Output = ()>) {
        let (requests, mut pending) = mpsc::unbounded_channel();
        let fetch_all = async move {
            while let Some(Fetch { url, reply }) = pending.recv().await {
                reply.send(fetch(sender, &url).await).ok();
            }
        };
        (Self::new(root, Place::Origin(requests)), fetch_all)
    }

    fn new(root: Url, place: Place) -> Self {
        Self { root, place, moved: HashMap::new(), files_read: 0, bytes_read: 0 }
    }

    /// Where the first file was fetched from.
    pub fn url(&self) -> Option<&Url> {
        matches!(self.place, Place::Origin(_)).then_some(&self.root)
    }

    /// The one name of the file that `target` means in the file `from`. A name is relative to the first file, whose
    /// own name is empty.
    pub fn name_of(&self, from: &str, target: &str) -> String {
        let base = self.moved.get(from).cloned().map_or_else(|| self.root.join(from), Ok);
        match base.and_then(|base| base.join(target)) {
            Ok(_) if target.is_empty() => from.to_owned(),
            Ok(url) if url == self.root => String::new(),
            Ok(url) => match self.root.make_relative(&url) {
                // It would read as a scheme.
                Some(name) if name.contains(':') => format!("./{name}"),
                name => name.unwrap_or_else(|| url.into()),
            },
            Err(_) => target.to_owned(),
        }
    }

    pub fn read(&mut self, name: &str) -> Result<Vec<u8>, ReadFileError> {
        self.files_read += 1;
        if self.files_read > MAX_FILES {
            return Err(ReadFileError::TooManyFiles);
        }
        let url = self.root.join(name).map_err(|_| ReadFileError::Outside)?;
        let bytes = match &self.place {
            Place::Folder(folder) => read_inside(folder, &url)?,
            Place::Origin(_) if url.origin() != self.root.origin() => return Err(ReadFileError::Outside),
            Place::Origin(requests) => {
                let (reply, outcome) = oneshot::channel();
                requests.send(Fetch { url, reply }).ok();
                let fetched = outcome.blocking_recv().map_err(|_| ReadFileError::Cancelled)??;
                if name.is_empty() {
                    self.root = fetched.url;
                } else {
                    self.moved.insert(name.to_owned(), fetched.url);
                }
                fetched.bytes
            }
        };
        self.bytes_read += bytes.len();
        if self.bytes_read > MAX_DESCRIPTION_SIZE {
            return Err(ReadFileError::TooLarge);
        }
        Ok(bytes)
    }
}

fn read_inside(folder: &Path, url: &Url) -> Result<Vec<u8>, ReadFileError> {
    let path = match url.to_file_path() {
        Ok(path) if url.scheme() == "file" && path.starts_with(folder) => path.canonicalize()?,
        _ => return Err(ReadFileError::Outside),
    };
    if !path.starts_with(folder) {
        return Err(ReadFileError::Outside);
    }
    if !path.is_file() {
        return Err(ReadFileError::NotAFile);
    }
    Ok(text_file::read_bytes(&path, MAX_DESCRIPTION_SIZE as u64)?)
}

async fn fetch(sender: &Sender, url: &Url) -> Result<Fetched, ReadFileError> {
    let mut request = Request::new(Method::GET, url.as_str()).map_err(|_| ReadFileError::Outside)?;
    let response = sender.send(&mut request).await?;
    match response.status() {
        status if status.is_success() => {}
        status @ (StatusCode::NOT_FOUND | StatusCode::GONE) => return Err(ReadFileError::Missing(status)),
        status if status.is_redirection() => return Err(ReadFileError::Redirected),
        status => return Err(ReadFileError::Refused(status)),
    }
    let body = Intake::new(Account::unlimited()).read_body(response, MAX_DESCRIPTION_SIZE).await;
    let body = body.map_err(transport_error)?.ok_or(ReadFileError::TooLarge)?;
    Ok(Fetched { bytes: body.into(), url: request.url })
}
