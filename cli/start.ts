import module from "node:module";

// Node.js keeps compiled code from 22.1 on, but only of what is loaded after this call.
(module as { enableCompileCache?(): void }).enableCompileCache?.();
await import(new URL("kkctl-main.mjs", import.meta.url).href);
