import { spawnSync } from "node:child_process";
import { chmod, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { type BuildOptions, build, type Plugin } from "esbuild";
import { bundledLicences } from "./bundled-licences.ts";

// The daemons are one file each, so that a host needs only that file and a runtime.
const programs = { kkctl: "cli/start.ts", "kk-coordinator": "coordinator/main.ts", "kk-agent": "agent/main.ts" };

// The CommonJS packages in a bundle expect these names.
const commonJsNames = [
  'import { createRequire as kkCreateRequire } from "node:module";',
  "const require = kkCreateRequire(import.meta.url);",
  "const __dirname = import.meta.dirname;",
].join(" ");

const scriptNames = [
  '"use strict";',
  'const __dirname = require("node:path").dirname(__filename);',
  'const kkUrl = require("node:url").pathToFileURL(__filename).href;',
].join(" ");

// yaml reads these variables for every token, which is slow, and with one set it would print a plan's secrets.
const withoutYamlTracing: Plugin = {
  name: "without-yaml-tracing",
  setup: ({ onLoad }): void =>
    onLoad({ filter: /yaml[\\/]dist[\\/].*(parser|composer)\.js$/ }, async ({ path }) => ({
      contents: (await readFile(path, "utf8")).replace(/\w+\.env\.LOG_(TOKENS|STREAM)/g, "false"),
    })),
};

const forNode = {
  plugins: [withoutYamlTracing],
  bundle: true,
  platform: "node",
  target: "node20.19",
  metafile: true,
  minifyWhitespace: true,
  minifySyntax: true,
  external: ["cpu-features", "*.node"], // ssh2 works without its optional native parts
  logLevel: "warning",
} satisfies BuildOptions;

for (const name of await readdir("dist").catch(() => [])) {
  if (name.endsWith(".bytecode")) await rm(`dist/${name}`);
}
const [warmUp, ...bundles] = await Promise.all([
  build({ ...forNode, entryPoints: ["scripts/bytecode.ts"], format: "cjs", write: false }),
  build({
    ...forNode,
    entryPoints: programs,
    outdir: "dist",
    outExtension: { ".js": ".mjs" },
    format: "esm",
    banner: { js: `#!/usr/bin/env node\n${commonJsNames}` },
  }),
  // One function for cli/launch.ts to call, since Node.js 20 can keep the bytecode of a script but not of a module.
  build({
    ...forNode,
    entryPoints: ["cli/main.ts"],
    outfile: "dist/kkctl.js",
    format: "cjs",
    supported: { "dynamic-import": false },
    define: { "import.meta.url": "kkUrl" },
    banner: { js: `(function (require, __filename) { ${scriptNames}` },
    footer: { js: "})" },
  }),
]);
await Promise.all(Object.keys(programs).map((name) => chmod(`dist/${name}.mjs`, 0o755)));

// This apply loads its code and reads its plan, and then ends for want of a context, having contacted nothing.
spawnSync(process.execPath, ["-", "apply", "examples/confined-hosts.yaml", "--context", "none"], {
  input: warmUp.outputFiles[0]?.text,
  env: { KKCTL_HOME: "/nonexistent" },
});

const dashboard = await build({
  entryPoints: ["index.html", "app.ts", "style.css", "icon.svg"].map((name) => `cli/ui/client/${name}`),
  outdir: "dist/ui",
  loader: { ".html": "copy", ".svg": "copy" },
  bundle: true,
  format: "esm",
  target: "es2023",
  minify: true,
  metafile: true,
  logLevel: "warning",
});

const sources = [...bundles, dashboard].flatMap(({ metafile }) => Object.keys(metafile.inputs));
await writeFile("dist/THIRD-PARTY-LICENSES", await bundledLicences(sources));
