import { randomBytes } from "node:crypto";
import { machine } from "node:os";
import { KkError } from "../../../shared/errors.ts";
import type { HarborData } from "../../../shared/gen/kkctl/v1/bundle_pb.ts";
import { HARBOR } from "../../../shared/own-registry.ts";
import { compareVersions, parseVersion } from "../../../shared/values/version.ts";
import type { Host } from "../../host/host.ts";
import type { Resource } from "../resource.ts";
import { foreignContainers, isPortTaken } from "./containers.ts";

/** The file in the data folder with Compose's variables, which the installer's folder has a link to. */
const VARIABLES = "kkctl.env";
const LINK = `${HARBOR.folder}/.env`;
/** Harbor's Compose file fixes the names of its containers. */
const CONTAINERS = /^(harbor-(log|db|core|portal|jobservice)|registry|registryctl|redis|nginx)$/;
const DATA = ["database", "registry", "redis", "secret", "job_logs", "ca_download"];
/** How many minor releases Harbor's makers let an upgrade span. */
const MOST_MINORS = 2;

interface State {
  readonly hasVariables: boolean;
  /** Where the installer's `.env` leads. */
  readonly link?: string;
  /** Harbor's folders that the data folder has. */
  readonly folders: readonly string[];
  /** The release that last ran well on the data. */
  readonly release?: string;
  readonly portTaken: boolean;
  readonly takenNames: readonly string[];
}

/** The resource for what ties Harbor's installer to its data. A revert leaves the data as it is. */
export const harborData: Resource<HarborData, State> = {
  async observe({ folder, port }, { host, signal }) {
    const entries = await host.list(folder);
    return {
      hasVariables: entries.includes(VARIABLES),
      link: await host.readLink(LINK),
      folders: DATA.filter((name) => entries.includes(name)),
      release: (await host.readText(`${folder}/${HARBOR.releaseFile}`))?.trim(),
      portTaken: await isPortTaken(port, host, signal),
      takenNames: (await foreignContainers(host, signal)).filter((name) => CONTAINERS.test(name)),
    };
  },

  compare(spec, state) {
    const obstacle = obstacleOf(spec, state);
    if (obstacle) throw obstacle;
    const isLinked = state.link === `${spec.folder}/${VARIABLES}`;
    return state.hasVariables && isLinked ? undefined : { summary: `keep Harbor's data in ${spec.folder}` };
  },

  async apply({ folder }, { hasVariables }, { host, files }) {
    const variables = `COMPOSE_PROJECT_NAME=${HARBOR.project}\n${HARBOR.databasePassword}=${randomBytes(24).toString("hex")}\n`;
    if (!hasVariables) await host.write(`${folder}/${VARIABLES}`, variables, { mode: 0o600 });
    await files.symlink(`${folder}/${VARIABLES}`, LINK);
  },

  async revert(_, { link }, { host }) {
    if (link === undefined) await removeGenerated(host);
  },

  async unmanage({ folder }, _, { host, files, purge }) {
    await removeGenerated(host);
    await files.remove(LINK);
    if (!purge || !(await host.stat(`${folder}/${VARIABLES}`))) return;
    for (const name of DATA) await host.removeTree(`${folder}/${name}`);
    for (const name of [HARBOR.releaseFile, VARIABLES]) await host.remove(`${folder}/${name}`);
  },
};

/** Removes what the installer has written beside itself, some of which holds passwords. */
async function removeGenerated(host: Host): Promise<void> {
  for (const name of ["common", "input"]) await host.removeTree(`${HARBOR.folder}/${name}`);
  await host.remove(`${HARBOR.folder}/docker-compose.yml`);
}

function obstacleOf({ folder, version, port }: HarborData, state: State): KkError | undefined {
  const { hasVariables, folders, release, takenNames } = state;
  if (machine() !== "x86_64") {
    const remedy = "Give the role registry to an amd64 node, or use ownRegistry.type: distribution.";
    return new KkError({ code: "arch-unsupported", message: "Harbor's installer is only for amd64", remedy });
  }
  if (takenNames.length > 0) {
    const message = `Harbor needs the names of other containers of the node: ${takenNames.join(", ")}`;
    return new KkError({
      code: "host-unsupported",
      message,
      remedy: "Rename them with `docker rename`, or remove them.",
    });
  }
  if (state.portTaken) {
    const remedy = `Stop what \`ss -ltnp sport = ${port}\` shows on the node, or give images.registry another port.`;
    return new KkError({ code: "port-taken", message: `something else listens on Harbor's port ${port}`, remedy });
  }
  if (!hasVariables && folders.length > 0) {
    const message = `${folder} holds ${folders.join(", ")}, and no Harbor that kkctl installed has made that`;
    const remedy =
      "If that is another Harbor's data, start that Harbor, and it is used as it is. Or choose another ownRegistry.dataDir.";
    return new KkError({ code: "path-conflict", message, remedy });
  }
  if (!release) return undefined;
  const [from, to] = [parseVersion(release), parseVersion(version)];
  // Even a patch release may move the database to a newer PostgreSQL, and an older one would start with an empty one.
  if (from.major === to.major && compareVersions(to, from) >= 0 && to.minor <= from.minor + MOST_MINORS)
    return undefined;
  return new KkError({
    code: "change-refused",
    message: `the data in ${folder} is that of Harbor ${release}, which ${version} cannot take over`,
    remedy: `Set ownRegistry.version to a release from ${release} to v${from.major}.${from.minor + MOST_MINORS}.`,
  });
}
