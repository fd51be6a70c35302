import { KkError } from "../../../shared/errors.ts";
import type { TimeZone } from "../../../shared/gen/kkctl/v1/time_steps_pb.ts";
import type { Resource } from "../resource.ts";

const ZONES = "/usr/share/zoneinfo";
const LOCAL_TIME = "/etc/localtime";
/** Older Debian systems repeat the name here, and Java believes this file over the link. */
const NAME_FILE = "/etc/timezone";

interface State {
  readonly linked?: string;
  readonly named?: string;
  /** It is left out until the node has the zones, which an earlier step may bring. */
  readonly known?: boolean;
}

/** The resource for the node's time zone. */
export const timeZone: Resource<TimeZone, State> = {
  filesOnly: true,

  async observe({ name }, { host }) {
    const [link, named, zones, zone] = await Promise.all([
      host.readLink(LOCAL_TIME),
      host.readText(NAME_FILE),
      host.stat(`${ZONES}/Etc`),
      host.stat(`${ZONES}/${name}`),
    ]);
    return { linked: link?.split("/zoneinfo/")[1], named: named?.trim(), known: zones && zone?.type === "file" };
  },

  compare({ name }, { linked, named = name, known }) {
    if (known === false) throw unknownZone(name);
    return known && linked === name && named === name ? undefined : { summary: `set the time zone to ${name}` };
  },

  async apply({ name }, { named, known }, { files }) {
    if (!known) throw unknownZone(name);
    await files.symlink(`${ZONES}/${name}`, LOCAL_TIME);
    if (named !== undefined) await files.write(NAME_FILE, `${name}\n`);
  },
};

function unknownZone(name: string): KkError {
  return new KkError({
    code: "host-unsupported",
    message: `the node has no time zone ${name}`,
    remedy: "Write it as `timedatectl list-timezones` does, such as Asia/Shanghai.",
  });
}
