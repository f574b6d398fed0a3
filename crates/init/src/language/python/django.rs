//! Django, which is all driven through `manage.py`.

use regex::regex;

use crate::draft::{Step, guessed};
use crate::language::{App, Recipe, groups, quoted};
use crate::tree;

pub(super) fn describe(app: &App, recipe: &mut Recipe) {
    let Some((manage, _)) = app.sources().find(|(path, _)| tree::name(path) == "manage.py") else { return };
    let command = |arguments: &str| format!("python {} {arguments}", quoted(manage));
    let why = format!("Django's own, from {}", app.show(manage));
    recipe.start = Some(guessed(command("runserver $PORT --noreload"), &why));

    if app.find(regex!("ManifestStaticFilesStorage")).is_some() {
        // The settings may require the database's variables.
        let step = Step { needs_postgres: true, ..Step::new(command("collectstatic --noinput")) };
        recipe.tools.setup.push(guessed(step, "pages need the manifest of static files"));
    }

    // The settings say which apps are installed, and so whose migrations count.
    let is_settings =
        |(path, text): &(&str, &str)| path.contains("settings") || text.contains("INSTALLED_APPS");
    let mut migrate =
        Step::reading(command("migrate --noinput"), app.sources().filter(is_settings).map(|(path, _)| path));
    if app.sources().any(|(path, _)| tree::name(tree::parent(path)) == "migrations") {
        migrate.inputs.push("**/migrations/*.py".into());
    }
    recipe.migrate = Some(guessed(migrate, why));

    let Some(module) = app.find_all(regex!(r#"ROOT_URLCONF\s*=\s*["']([\w.]+)["']"#)).pop() else { return };
    let urls = app.tree.text(&tree::join(tree::parent(manage), &format!("{}.py", module.replace('.', "/"))));
    // Only the list literal is read, because later additions tend to depend on a setting.
    let list = groups(regex!(r"(?ms)^urlpatterns\s*=\s*\[(.*?)\]$"), urls).concat();
    for found in regex!(r#"\bpath\(\s*["']([^"']*)["'],\s*([\w.]+)"#).captures_iter(&list) {
        match found.extract().1 {
            [path, "SpectacularAPIView.as_view"] => recipe.documents.push(format!("/{path}")),
            [path, "api.urls"] if app.uses("django-ninja") => {
                recipe.documents.push(format!("/{path}openapi.json"))
            }
            [path, view] if view != "include" && !view.ends_with(".urls") => {
                recipe.routes.push(format!("/{path}"))
            }
            _ => {}
        }
    }
}
