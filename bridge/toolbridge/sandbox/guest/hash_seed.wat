;; Sets PYTHONHASHSEED=0 before CPython starts. Otherwise each build would order sets in its own way, and a
;; script that one replica held could not go on in another. componentize-py passes on no variables, but it
;; does run the constructor of each native library that it links.
(module
  (@dylink.0 (mem-info (memory 17 0)) (needed "libc.so"))
  (import "env" "memory" (memory 1))
  (import "env" "__memory_base" (global $text i32))
  (import "env" "setenv" (func $setenv (param i32 i32 i32) (result i32)))
  (data (global.get $text) "PYTHONHASHSEED\00" "0\00")
  (func (export "__wasm_call_ctors")
    (drop (call $setenv (global.get $text) (i32.add (global.get $text) (i32.const 15)) (i32.const 1)))))
