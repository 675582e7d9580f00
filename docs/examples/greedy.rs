//! Prints the likeliest continuation of a prompt.
//!
//!     rustc --edition 2021 greedy.rs -C link-args="$(llama config --libs)"
//!     ./greedy model.gguf "Once upon a time"
use std::error::Error;
use std::ffi::{c_char, c_void, CStr, CString};
use std::process::ExitCode;
use std::ptr::null_mut;

const MAX_TOKENS: usize = 32;

type Handle = *mut c_void;

/// Parameter structs never change their size, so one whose fields are not needed can be passed along unread.
#[repr(C)]
struct Params([u64; 32]);

/// A count of tokens, and six arrays.
#[repr(C)]
struct Batch(i32, [*mut c_void; 6]);

extern "C" {
    fn llama_last_error() -> *const c_char;
    fn llama_model_default_params() -> Params;
    fn llama_model_load_from_file(path: *const c_char, params: Params) -> Handle;
    fn llama_model_free(model: Handle);
    fn llama_model_get_vocab(model: Handle) -> Handle;
    fn llama_context_default_params() -> Params;
    fn llama_init_from_model(model: Handle, params: Params) -> Handle;
    fn llama_free(ctx: Handle);
    fn llama_sampler_init_greedy() -> Handle;
    fn llama_sampler_sample(sampler: Handle, ctx: Handle, index: i32) -> i32;
    fn llama_sampler_free(sampler: Handle);
    fn llama_batch_get_one(tokens: *mut i32, count: i32) -> Batch;
    fn llama_decode(ctx: Handle, batch: Batch) -> i32;
    fn llama_vocab_is_eog(vocab: Handle, token: i32) -> bool;
    fn llama_tokenize(vocab: Handle, text: *const u8, n: i32, out: *mut i32, room: i32, add: bool, parse: bool) -> i32;
    fn llama_detokenize(vocab: Handle, ids: *const i32, n: i32, out: *mut u8, room: i32, cut: bool, show: bool) -> i32;
}

fn check(ok: bool) -> Result<(), String> {
    ok.then_some(()).ok_or_else(|| unsafe { CStr::from_ptr(llama_last_error()) }.to_string_lossy().into_owned())
}

/// A handle, and the call that frees it.
struct Owned(Handle, unsafe extern "C" fn(Handle));

impl Owned {
    fn new(handle: Handle, free: unsafe extern "C" fn(Handle)) -> Result<Self, String> {
        check(!handle.is_null()).map(|()| Self(handle, free))
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        unsafe { (self.1)(self.0) }
    }
}

/// Runs a call that fills a buffer: once to learn the size, and once to fill it.
fn filled_by<T: Clone + Default>(fill: impl Fn(*mut T, i32) -> i32) -> Result<Vec<T>, String> {
    let minus_size = fill(null_mut(), 0);
    check(minus_size != i32::MIN)?;
    let mut buffer = vec![T::default(); -minus_size as usize];
    check(fill(buffer.as_mut_ptr(), -minus_size) >= 0)?;
    Ok(buffer)
}

fn complete(path: &str, prompt: &str) -> Result<String, Box<dyn Error>> {
    let (path, length) = (CString::new(path)?, i32::try_from(prompt.len())?);
    unsafe {
        let model = llama_model_load_from_file(path.as_ptr(), llama_model_default_params());
        let model = Owned::new(model, llama_model_free)?;
        let ctx = Owned::new(llama_init_from_model(model.0, llama_context_default_params()), llama_free)?;
        let sampler = Owned::new(llama_sampler_init_greedy(), llama_sampler_free)?;
        let vocab = llama_model_get_vocab(model.0);

        let mut input = filled_by(|out, room| llama_tokenize(vocab, prompt.as_ptr(), length, out, room, true, true))?;
        let mut output = Vec::new();
        while output.len() < MAX_TOKENS {
            check(llama_decode(ctx.0, llama_batch_get_one(input.as_mut_ptr(), input.len() as i32)) == 0)?;
            let token = llama_sampler_sample(sampler.0, ctx.0, -1);
            check(token >= 0)?;
            if llama_vocab_is_eog(vocab, token) {
                break;
            }
            output.push(token);
            input = vec![token];
        }
        let count = output.len() as i32;
        let text = filled_by(|out, room| llama_detokenize(vocab, output.as_ptr(), count, out, room, false, false))?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, path, prompt] = &arguments[..] else {
        eprintln!("usage: greedy MODEL.gguf PROMPT");
        return ExitCode::from(2);
    };
    match complete(path, prompt) {
        Ok(text) => {
            println!("{text}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
