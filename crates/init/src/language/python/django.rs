//! Django, which is all driven through `manage.py`.

use regex::regex;

use crate::draft::{Step, guessed};
use crate::language::{App, Recipe, groups, quoted};
use crate::tree;

pub(super) fn describe(app: &App, recipe: &mut Recipe) {
    let Some((manage, _)) = app.sources().find(|(path, _)| tree::name(path) == "manage.py") else { return };
    let command = |arguments: &str| format!("python {} {arguments}", quoted(manage));
    let why = format!("Django's own, from {}", app.show(manage));
    recipe.starts.push(guessed(command("runserver $PORT --noreload"), &why));

    if app.find(regex!("ManifestStaticFilesStorage")).is_some() {
        let step = Step::new(command("collectstatic --noinput")).with_postgres();
        recipe.tools.setup.push(guessed(step, "pages need the manifest of static files"));
    }

    recipe.migrate = vec![guessed(Step::new(command("migrate --noinput")), why)];
    if app.find(regex!(r"dj_database_url\.config\(|env\.db(_url)?\(\s*(\)|default)")).is_some() {
        recipe.variables.push(("DATABASE_URL".into(), String::new()));
    }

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
