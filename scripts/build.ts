import { chmod } from "node:fs/promises";
import { build } from "esbuild";

// Each program is one file, so that a node needs only that file and a runtime.
const programs = { kkctl: "cli/main.ts", "kk-coordinator": "coordinator/main.ts", "kk-agent": "agent/main.ts" };

// The CommonJS packages in a bundle expect these names.
const commonJsNames = [
  'import { createRequire as kkCreateRequire } from "node:module";',
  "const require = kkCreateRequire(import.meta.url);",
  "const __dirname = import.meta.dirname;",
].join(" ");

await build({
  entryPoints: programs,
  outdir: "dist",
  outExtension: { ".js": ".mjs" },
  bundle: true,
  platform: "node",
  format: "esm",
  target: "node20.19",
  minifyWhitespace: true,
  minifySyntax: true,
  banner: { js: `#!/usr/bin/env node\n${commonJsNames}` },
  external: ["cpu-features", "*.node"], // ssh2 works without its optional native parts
  logLevel: "warning",
});
await Promise.all(Object.keys(programs).map((name) => chmod(`dist/${name}.mjs`, 0o755)));

await build({
  entryPoints: ["index.html", "app.ts", "style.css", "icon.svg"].map((name) => `cli/ui/client/${name}`),
  outdir: "dist/ui",
  loader: { ".html": "copy", ".svg": "copy" },
  bundle: true,
  format: "esm",
  target: "es2023",
  minify: true,
  logLevel: "warning",
});
