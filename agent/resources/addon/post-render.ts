import { text } from "node:stream/consumers";
import { withImagesRenamed } from "../../../shared/addons/images.ts";
import { withLastingKept } from "../../../shared/addons/objects.ts";
import { KkError } from "../../../shared/errors.ts";
import { InvalidValue } from "../../../shared/values/invalid-value.ts";

/** Holds JSON that maps images to their new names, if the plan renames any. */
export const IMAGE_NAMES_VARIABLE = "KKCTL_IMAGE_NAMES";

/** `kk-agent post-render`, through which Helm passes what it is about to install. */
export async function postRenderCommand(): Promise<void> {
  const names = process.env[IMAGE_NAMES_VARIABLE];
  const rendered = await text(process.stdin);
  try {
    process.stdout.write(withLastingKept(names ? withImagesRenamed(rendered, JSON.parse(names)) : rendered));
  } catch (caught) {
    if (!(caught instanceof InvalidValue)) throw caught;
    throw new KkError({ code: "addon-failed", message: caught.message, remedy: caught.remedy });
  }
}
