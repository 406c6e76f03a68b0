//! Prints the folder of a model on the hub, at any revision.

fn main() -> tapegrad::Result<()> {
    let folder = match &Vec::from_iter(std::env::args().skip(1))[..] {
        [model, revision] => tapegrad::hub::folder_at(model, revision)?,
        arguments => tapegrad::hub::folder(&arguments[0])?,
    };
    println!("{}", folder.display());
    Ok(())
}
