//! A forum's folder. The files hold all of the forum's state, so a forum can be resumed whatever became of its run.

use super::ia_folder;
use super::page::Page;
use super::steps::{Role, Seat, Step};
use bridge_base::failure::{AtPath, Result, denied, invalid};
use bridge_base::{RunId, files};
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

pub const CONTEXT: &str = "00-shared-context.md";
const INDEX: &str = "INDEX.md";
const DEFAULT_MODEL: &str = "default";

pub struct Folder(pub PathBuf);

pub fn model_name(seat: &Seat) -> &str {
    seat.model.as_deref().unwrap_or(DEFAULT_MODEL)
}

/// An agent's id and model, as a folder records them.
pub type Recorded = (String, Option<String>);

fn recorded(page: &Page, id_key: &str, model_key: &str) -> Option<Recorded> {
    let model = page.get(model_key).filter(|model| !model.is_empty() && *model != DEFAULT_MODEL);
    Some((page.get(id_key)?.into(), model.map(str::to_owned)))
}

impl Folder {
    /// Held by the one process that may add to the folder.
    pub fn lock(&self) -> Result<File> {
        let folder = File::open(&self.0).storing(&self.0)?;
        match folder.try_lock() {
            Err(TryLockError::WouldBlock) => {
                Err(denied(format!("The forum {} is still at work; wait for its run, or cancel it.", self.0.display())))
            }
            locked => locked.map(|()| folder).storing(&self.0),
        }
    }

    pub fn context(&self) -> Result<Page> {
        let missing = || invalid(format!("{} has no {CONTEXT}, so it is no forum's folder.", self.0.display()));
        Page::read(&self.0.join(CONTEXT))?.ok_or_else(missing)
    }

    pub fn save_context(&self, context: Page, seats: &[Seat], workspace: &Path) -> Result<()> {
        let with_seat = |page: Page, (role, seat): (Role, &Seat)| {
            page.with(role.key(), &seat.id).with(&format!("{}-model", role.key()), model_name(seat))
        };
        let page = Role::ALL.into_iter().zip(seats).fold(context, with_seat).with("workspace", workspace.display());
        page.write(&self.0.join(CONTEXT))
    }

    /// A file with no text counts as no reply, since ia-bridge-mcp leaves such a file after a step that failed.
    pub fn reply(&self, step: Step) -> Result<Option<Page>> {
        Ok(Page::read(&self.0.join(step.reply_file()))?.filter(|page| !page.body.trim().is_empty()))
    }

    pub fn has_spoken(&self, role: Role) -> bool {
        Step::ALL.into_iter().any(|step| step.role() == role && matches!(self.reply(step), Ok(Some(_))))
    }

    /// Who had the role when the forum began, as far as the folder says.
    pub fn holder(&self, role: Role, context: &Page, known: &[&str]) -> Option<Recorded> {
        let steps = || Step::ALL.into_iter().filter(move |step| step.role() == role);
        let in_reply = |step: Step| recorded(&Page::read(&self.0.join(step.reply_file())).ok()??, "agent-id", "model");
        recorded(context, role.key(), &format!("{}-model", role.key()))
            .or_else(|| steps().find_map(in_reply))
            .or_else(|| Some((ia_folder::agent(role, &context.body, known)?.into(), None)))
    }

    /// Makes a backup of the file `name`, if it exists. An agent may have written this folder, so no link is followed.
    pub fn copy_earlier(&self, name: &str) -> Result<()> {
        let copy = || {
            let mut source = match files::private().read(true).open(self.0.join(name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                opened => opened?,
            };
            let names = (1..).map(|count| self.0.join(format!("{name}.{count}.old")));
            let free = names.into_iter().find(|path| path.symlink_metadata().is_err()).unwrap_or_default();
            io::copy(&mut source, &mut files::private().write(true).create_new(true).open(free)?).map(drop)
        };
        copy().storing(&self.0.join(name))
    }

    /// Backs up and removes a reply, because it depends on a step that is about to be redone.
    pub fn retire(&self, step: Step) -> Result<()> {
        let name = step.reply_file();
        if self.0.join(name).exists() {
            self.copy_earlier(name)?;
            fs::remove_file(self.0.join(name)).storing(&self.0)?;
        }
        Ok(())
    }

    pub fn save_prompt(&self, step: Step, prompt: &str) -> Result<()> {
        let path = self.0.join(step.prompt_file());
        if files::private().read(true).open(&path).and_then(io::read_to_string).is_ok_and(|earlier| earlier == prompt) {
            return Ok(());
        }
        self.copy_earlier(step.prompt_file())?;
        files::replace(&path, prompt.as_bytes()).storing(&path)
    }

    fn pending_file(&self, step: Step) -> PathBuf {
        self.0.join(format!(".{}.run", step.reply_file()))
    }

    /// The run of a step whose reply nobody has collected.
    pub fn pending(&self, step: Step) -> Option<RunId> {
        files::small_text(&self.pending_file(step))?.parse().ok()
    }

    pub fn set_pending(&self, step: Step, run: Option<&RunId>) -> Result<()> {
        let path = self.pending_file(step);
        run.map_or_else(|| fs::remove_file(&path), |run| files::replace(&path, run.as_str().as_bytes())).storing(&path)
    }

    pub fn write_index(&self) -> Result<()> {
        let names = super::library::files_in(&self.0)?.into_iter().filter(|name| name != INDEX);
        let list: String = names.map(|name| format!("- [{name}]({name})\n")).collect();
        let verdict = Step::Synthesis.reply_file();
        let index = format!("# Forum\n\nThe verdict is in [{verdict}]({verdict}).\n\n{list}");
        files::replace(&self.0.join(INDEX), index.as_bytes()).storing(&self.0)
    }
}
