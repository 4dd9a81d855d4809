// Share: the ways in which the model leaves the app.

import { h } from "./dom.js";
import { box, card, entered, form, grid, hint, offWhile, tick } from "./parts.js";
import { act, isBusy, page } from "./session.js";

entered.set("output", "my-model").set("private", true);

export function share() {
  const save = () => act("save", { folder: entered.get("output"), overwrite: Boolean(entered.get("overwrite")) });
  const push = () => act("push", { repo: entered.get("repo") ?? "", private: entered.get("private") });
  const off = offWhile(isBusy());
  const download = h("a", { className: "button primary", href: "api/model.zip", download: "model.zip" }, "Download as a zip file");
  return [
    h("p", { id: "leaves" }, page.state.leaves),
    grid(
      card(null, h("h2", null, "Download"), hint("The finished model, to use or to pass on."), h("div", { className: "row" }, download)),
      card(
        null,
        h("h2", null, "Save to a folder"),
        hint("On the computer where the app runs. This copy can be taught further, so it describes every photo."),
        form(save, box("output", "Folder"), h("button", off, "Save")),
        tick("overwrite", "Replace a model that is there"),
      ),
      card(
        null,
        h("h2", null, "Upload to Hugging Face"),
        hint("It uses the login of the computer where the app runs."),
        form(push, box("repo", "user/name"), h("button", off, "Upload")),
        tick("private", "Keep it private"),
      ),
    ),
  ];
}
