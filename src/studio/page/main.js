// Starts the page, and shows the screen that its address names.

/** @import {Form} from "./train.js" */
import { get, url } from "./api.js";
import { byId } from "./dom.js";
import { startDrawing } from "./draw.js";
import { startInspecting } from "./inspect.js";
import { changes, refresh, state } from "./models.js";
import { startTeaching } from "./teach.js";
import { startTraining } from "./train.js";

function showScreen() {
  const links = [...document.querySelectorAll("a")].filter((link) => link.closest("nav"));
  const chosen = links.find((link) => link.hash === location.hash) ?? links[0];
  for (const link of links) {
    link.ariaCurrent = link === chosen ? "page" : null;
    byId(`${link.hash.slice(1)}-screen`, HTMLElement).hidden = link !== chosen;
  }
  changes.dispatchEvent(new Event("screen"));
}

/**
 * @type {{data: string, device: string, is_gpu: boolean, model: string | null, upload_bytes: number, form: Form}}
 */
const studio = await get("studio");
state.model = studio.model ?? "";
startDrawing(studio.upload_bytes);
startTraining(studio.form, `Data: ${studio.data}. Device for “auto”: ${studio.device}.`, studio.is_gpu);
startInspecting();
startTeaching();
addEventListener("hashchange", showScreen);
addEventListener("pagehide", () => navigator.sendBeacon(url("leave", {})));
await refresh();
showScreen();
