import { writeFile } from "node:fs/promises";
import { text } from "node:stream/consumers";
import { withConfigDigests } from "../../../shared/addons/config-digests.ts";
import { withImagesRenamed } from "../../../shared/addons/images.ts";
import { withKeepPolicy } from "../../../shared/addons/objects.ts";
import { KkError } from "../../../shared/errors.ts";
import { InvalidValue } from "../../../shared/values/invalid-value.ts";

/** The variable with JSON that maps images to their new names, if the plan renames any. */
export const IMAGE_NAMES_VARIABLE = "KKCTL_IMAGE_NAMES";
/** The variable that is not empty for the network plugin, whose pods must follow their settings. */
export const NETWORK_VARIABLE = "KKCTL_IS_NETWORK";
/** The variable that names a file for the reason of a refusal, since Helm 4 discards what a plugin prints. */
export const REFUSAL_VARIABLE = "KKCTL_REFUSAL_FILE";

/** `kk-agent post-render`, through which Helm passes what it is about to install. */
export async function postRenderCommand(): Promise<void> {
  const { [IMAGE_NAMES_VARIABLE]: names, [NETWORK_VARIABLE]: isNetwork, [REFUSAL_VARIABLE]: refusalFile } = process.env;
  const rendered = await text(process.stdin);
  try {
    const renamed = names ? withImagesRenamed(rendered, JSON.parse(names)) : rendered;
    const edited = withKeepPolicy(isNetwork ? withConfigDigests(renamed) : renamed);
    // A chart may have only a crds folder, and Helm 4 takes no output for a failure.
    process.stdout.write(edited.trim() === "" ? "# no objects\n" : edited);
  } catch (caught) {
    if (!(caught instanceof InvalidValue)) throw caught;
    const { message, remedy } = caught;
    if (refusalFile) await writeFile(refusalFile, JSON.stringify({ message, remedy }));
    throw new KkError({ code: "addon-failed", message, remedy });
  }
}
