import { digestOf } from "../../../shared/blobs/digest.ts";
import { KkError } from "../../../shared/errors.ts";
import type { File } from "../../../shared/gen/kkctl/v1/host_steps_pb.ts";
import { MOST_DIFFED_BYTES, unifiedDiff } from "../../../shared/unified-diff.ts";
import { notAFile } from "../../host/file-errors.ts";
import type { ReadContext, ReadHost } from "../../host/host.ts";
import { spelledForContainerd } from "../../system/containerd.ts";
import { idOf } from "../../system/os.ts";
import type { ActContext, Difference, ObserveContext, Resource } from "../resource.ts";

interface FileState {
  readonly found?: { readonly digest?: string; readonly mode: number; readonly uid: number; readonly gid: number };
  /** The spec's owner and group. One may be unknown until an earlier step installs a package. */
  readonly uid?: number;
  readonly gid?: number;
  /** The digest that the file should have. */
  readonly wanted: string;
}

/** The resource for a whole file, with its mode and owner. */
export const file: Resource<File, FileState> = {
  filesOnly: true,
  file: ({ path, sensitive, body }) => ({
    path,
    sensitive,
    blob: body.case === "blob" ? body.value.digest : undefined,
  }),
  isEasilyUndone: () => true,

  async observe(spec: File, { host }: ReadContext): Promise<FileState> {
    const { path, owner, group, body } = spec;
    const [info, uid, gid] = await Promise.all([
      host.describe(path),
      idOf(host, "passwd", owner),
      idOf(host, "group", group),
    ]);
    if (info && info.type !== "file") throw notAFile(path);
    const wanted = body.case === "blob" ? body.value.digest : digestOf(await contentOf(spec, host));
    return { found: info && { digest: info.digest, mode: info.mode, uid: info.uid, gid: info.gid }, uid, gid, wanted };
  },

  compare(spec: File, { found, uid, gid, wanted }: FileState): Difference | undefined {
    if (!found) return { summary: `create ${spec.path}` };
    const attributes = [
      ...(found.mode === modeOf(spec) ? [] : [`mode ${octal(found.mode)} to ${octal(modeOf(spec))}`]),
      ...(found.uid === uid && found.gid === gid ? [] : [`owner to ${spec.owner || "root"}:${spec.group || "root"}`]),
    ];
    if (found.digest === wanted && attributes.length === 0) return undefined;
    return { summary: `update ${spec.path}${attributes.length > 0 ? ` (${attributes.join(", ")})` : ""}` };
  },

  withoutSecrets: (state: FileState): FileState => ({ ...state, wanted: "" }),

  async diff(spec: File, { host, owned }: ObserveContext<File, FileState>): Promise<string | undefined> {
    if (spec.body.case === "blob" || spec.sensitive || owned?.spec.sensitive) return undefined;
    const info = await host.stat(spec.path);
    // Someone else's private file may hold secrets that the plan knows nothing of.
    if (info && (info.size > MOST_DIFFED_BYTES || (!owned && !(info.mode & 0o004)))) return undefined;
    return unifiedDiff(spec.path, await host.read(spec.path), await contentOf(spec, host));
  },

  async apply(spec: File, { uid, gid, wanted }: FileState, context: ActContext): Promise<void> {
    if (uid === undefined || gid === undefined) {
      throw new KkError({
        code: "host-unsupported",
        message: `the node has no ${uid === undefined ? `user "${spec.owner}"` : `group "${spec.group}"`} to own ${spec.path}`,
        remedy: "Create it first, or give a number.",
      });
    }
    const body = spec.body.case === "blob" ? context.openBlob(spec.body.value) : await contentOf(spec, context.host);
    await context.files.write(spec.path, body, { mode: modeOf(spec), uid, gid, digest: wanted });
  },
};

async function contentOf({ path, body }: File, host: ReadHost): Promise<Uint8Array | string> {
  return body.case === "content" ? spelledForContainerd(path, body.value, host) : "";
}

function modeOf({ mode, sensitive }: File): number {
  return (mode ?? (sensitive ? 0o600 : 0o644)) & 0o7777;
}

function octal(mode: number): string {
  return mode.toString(8).padStart(4, "0");
}
