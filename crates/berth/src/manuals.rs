//! The files that go with the executable: links, man pages and completions.

use std::fs;
use std::path::Path;

use anyhow::Context;
use clap_complete::Shell;

/// Replaces links, but no other file: that may be a real Slurm's.
pub fn make_links(dir: &Path) -> anyhow::Result<()> {
    let executable = std::env::current_exe()?;
    fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    // Links beside the executable are relative, so that a package can be staged in one place and installed in another.
    let is_beside = executable.parent() == Some(&dir.canonicalize()?);
    let target = executable.file_name().filter(|_| is_beside).unwrap_or(executable.as_os_str());
    let launchers = crate::Launcher::ALL.map(crate::Launcher::name);
    for name in launchers.into_iter().chain(crate::listing::TOOLS.iter().map(|tool| tool.name)).chain(["berth"]) {
        let (link, fresh) = (dir.join(name), dir.join(format!(".{name}.new")));
        if link.canonicalize().is_ok_and(|target| target == executable) {
            continue;
        }
        anyhow::ensure!(
            link.is_symlink() || !link.exists(),
            "{} is not a link: move it, or choose another directory",
            link.display()
        );
        let _ = fs::remove_file(&fresh);
        let made = std::os::unix::fs::symlink(target, &fresh).and_then(|()| fs::rename(&fresh, &link));
        made.with_context(|| format!("cannot make {}", link.display()))?;
    }
    Ok(())
}

pub fn write(dir: &Path) -> anyhow::Result<()> {
    let create = |place: &str, file: String| {
        let path = dir.join(place).join(file);
        fs::create_dir_all(dir.join(place))
            .and_then(|()| fs::File::create(&path))
            .with_context(|| format!("cannot write {}", path.display()))
    };
    for command in crate::slurm_commands().chain([crate::whole_command()]) {
        let name = command.get_name().to_owned();
        let mut command = command.display_name(&name);
        clap_mangen::Man::new(command.clone()).render(&mut create("man/man1", format!("{name}.1"))?)?;
        let completions = [
            (Shell::Bash, "bash-completion/completions", name.clone()),
            (Shell::Zsh, "zsh/site-functions", format!("_{name}")),
            (Shell::Fish, "fish/vendor_completions.d", format!("{name}.fish")),
        ];
        for (shell, place, file) in completions {
            clap_complete::generate(shell, &mut command, &name, &mut create(place, file)?);
        }
    }
    Ok(())
}
