import { cpus, loadavg, release, totalmem } from "node:os";
import { parseArgs } from "node:util";
import { agentRow } from "./agent.ts";
import { clusterRow } from "./cluster.ts";
import { distantRow } from "./distant.ts";
import { exportRow } from "./export.ts";
import { filesRow } from "./files.ts";
import { fleetRow } from "./fleet.ts";
import { hostsRow } from "./hosts.ts";
import { kubekeyRow } from "./kubekey.ts";
import { largeFleetRow } from "./large-fleet.ts";
import { say } from "./measure.ts";
import { peersRow } from "./peers.ts";
import { formatFigure, HEADING, meetsTarget } from "./report.ts";
import { twentyHosts } from "./twenty-hosts.ts";

const ROWS = {
  hosts: hostsRow,
  distant: distantRow,
  peers: peersRow,
  cluster: clusterRow,
  kubekey: kubekeyRow,
  fleet: fleetRow,
  "large-fleet": largeFleetRow,
  files: filesRow,
  agent: agentRow,
  export: exportRow,
};
const ON_SHARED_HOSTS = ["hosts", "distant", "peers"];

const USAGE = `Usage: npm run bench -- [ROW...] [OPTIONS]

Rows: ${Object.keys(ROWS).join(", ")}. The default is all of them.

  --repeats N       Runs of each measurement (default 5)
  --long-repeats N  Runs of those that take about a minute: Ansible, clusters, large-fleet and peers (default 3)
  --hosts N         Nodes for hosts, distant, peers and files (default 20)
  --agents N        Agents for fleet, and a tenth of those for large-fleet (default 1000)

It exits with 1 if a row fails or a target is missed.`;

function readArguments() {
  const defaults = { repeats: "5", "long-repeats": "3", hosts: "20", agents: "1000" };
  const options = Object.fromEntries(
    Object.entries(defaults).map(([name, value]) => [name, { type: "string", default: value }]),
  );
  try {
    const { values, positionals } = parseArgs({ options, allowPositionals: true });
    const unknown = positionals.find((name) => !Object.hasOwn(ROWS, name));
    if (unknown) throw new Error(`There is no row named ${unknown}.`);
    const count = (name) => {
      if (!/^[1-9]\d*$/.test(values[name])) throw new Error(`--${name} takes a whole number above zero.`);
      return Number(values[name]);
    };
    const rows = Object.keys(ROWS).filter((name) => positionals.length === 0 || positionals.includes(name));
    return {
      rows,
      repeats: count("repeats"),
      longRepeats: count("long-repeats"),
      hosts: count("hosts"),
      agents: count("agents"),
    };
  } catch (error) {
    console.error(`${error.message}\n\n${USAGE}`);
    process.exit(2);
  }
}

const { rows, ...settings } = readArguments();
const site = twentyHosts(settings.hosts);
const machine = `${cpus().length} cores of ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GB`;
console.log(`${machine}, Linux ${release()}, Node.js ${process.version}, load ${loadavg()[0]}\n\n${HEADING}`);

let failed = false;
for (const name of rows) {
  try {
    if (!ON_SHARED_HOSTS.includes(name)) await site.close();
    for await (const figure of ROWS[name]({ ...settings, site })) {
      console.log(formatFigure(figure));
      failed ||= !meetsTarget(figure);
    }
  } catch (error) {
    say(`${name} failed: ${error.stack}`);
    failed = true;
  }
}
await site.close();
process.exit(failed ? 1 : 0);
