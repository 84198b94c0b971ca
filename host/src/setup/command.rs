//! Runs a client's own command, as the user would: unconfined, and never with an agent's or a caller's text.

use super::clients::Client;
use super::document::{self, Document};
use super::record::Record;
use bridge_base::failure::{AtPath, Kind, OrFail, Result};
use bridge_base::{files, text};
use bridge_config::Settings;
use bridge_policy::program;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;
use wait_timeout::ChildExt;

const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct ClientProgram {
    client: Client,
    file: PathBuf,
    path: OsString,
    tmp: PathBuf,
}

impl ClientProgram {
    pub fn find(client: Client, settings: &Settings) -> Option<Self> {
        let file = program::find_tool(&client.program(), None, &settings.host.policy)?;
        let mut folders = program::helpers_path(&settings.host.policy);
        folders.extend(file.parent().map(PathBuf::from));
        Some(Self {
            client,
            file,
            tmp: settings.host.env().temporary_folder(),
            path: std::env::join_paths(folders).ok()?,
        })
    }

    pub fn run(&self, arguments: &[impl AsRef<OsStr>]) -> Result<()> {
        let words = arguments.iter().take(2).map(|word| word.as_ref().to_string_lossy());
        let name = format!("`{} {}`", self.client.program(), words.collect::<Vec<_>>().join(" "));
        let (status, said) = self.finish(arguments).or_fail(Kind::CliFailed, format!("Cannot run {name}"))?;
        let said = text::one_line(&said, 400);
        match status {
            Some(status) if status.success() => Ok(()),
            Some(_) => Err(Kind::CliFailed.because(format!("{name} failed ({said}); mend that and try again."))),
            None => {
                Err(Kind::Timeout.because(format!("{name} did not finish ({said}); see whether it starts by hand.")))
            }
        }
    }

    /// Output goes to a file, since a helper that the client leaves running would hold a pipe open.
    fn finish(&self, arguments: &[impl AsRef<OsStr>]) -> io::Result<(Option<ExitStatus>, String)> {
        let mut output = tempfile::tempfile_in(&self.tmp)?;
        let mut command = Command::new(&self.file);
        // Some clients run the plugins of the folder that they start in, and of those above it.
        command.args(arguments).env("PATH", &self.path).env("PWD", "/").current_dir("/");
        let mut child =
            command.stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()?;
        // hermes asks whether to enable all of the server's tools.
        if let Some(mut stdin) = child.stdin.take().filter(|_| self.client == Client::Hermes) {
            let _ = stdin.write_all(b"y\n");
        }
        let status = child.wait_timeout(PATIENCE)?;
        if status.is_none() {
            child.kill().and_then(|()| child.wait())?;
        }
        let mut said = Vec::new();
        output.rewind().and_then(|()| output.take(1 << 16).read_to_end(&mut said))?;
        let said = String::from_utf8_lossy(&said);
        Ok((status, said.lines().filter(|line| !line.starts_with("WARNING")).collect::<Vec<_>>().join("\n")))
    }
}

/// Lets `commands` rewrite a file, returns the rewritten content, and puts the file back as it was.
///
/// The clients' commands drop comments, line endings and links, so a backup is kept until the file is restored.
pub fn trying(file: &Document, record: &mut Record, commands: impl FnOnce() -> Result<()>) -> Result<Document> {
    record.save()?;
    let name = file.path.file_name().unwrap_or_default().display();
    let copy = record.folder.join(format!("{}-{name}", jiff::Timestamp::now().as_millisecond()));
    files::replace(&copy, file.text.as_bytes()).storing(&copy)?;
    let made = commands().and_then(|()| Document::read(&file.path, file.syntax));
    let put_back = if file.exists() { file.save() } else { file.delete() };
    put_back.map_err(|failure| failure.kind.because(format!("{failure} Its text is kept in {}.", copy.display())))?;
    document::remove(&copy).storing(&copy)?;
    made
}

/// Runs `commands` and keeps their changes to the file. This is for claude's state file, which its running sessions
/// write too.
pub fn keeping(file: &Document, commands: impl FnOnce() -> Result<()>) -> Result<Document> {
    commands()?;
    let made = Document::read(&file.path, file.syntax)?;
    let dressed = file.with_content_of(&made)?;
    if made.exists() && !dressed.is_saved_as(&made) {
        dressed.save()?;
    }
    Ok(dressed)
}
