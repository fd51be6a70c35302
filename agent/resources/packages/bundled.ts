import { posix } from "node:path";
import { KkError } from "../../../shared/errors.ts";
import type { Packages } from "../../../shared/gen/kkctl/v1/host_steps_pb.ts";
import type { ActContext } from "../resource.ts";

const FOLDER = "/var/lib/kkctl/bundled-packages";

/** Lays out the repository that a step brings, if it brings one, for as long as `install` runs. */
export async function withRepository(
  { repository }: Packages,
  context: ActContext,
  install: (folder?: string) => Promise<void>,
): Promise<void> {
  if (repository.length === 0) return install();
  const { host } = context;
  await host.removeTree(FOLDER);
  try {
    for (const { path, blob } of repository) {
      const target = posix.join(FOLDER, path);
      if (!blob || !target.startsWith(`${FOLDER}/`)) {
        const message = `${JSON.stringify(path)} is not a file of the bundle's package repository`;
        throw new KkError({ code: "bundle-invalid", message, remedy: "Export the bundle again." });
      }
      await host.write(target, context.openBlob(blob));
    }
    await install(FOLDER);
  } finally {
    await host.removeTree(FOLDER);
  }
}
