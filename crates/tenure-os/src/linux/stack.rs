//! A thread may call `malloc` with very little of its stack left.

/// Runs an action on a stack of its own, unless there is no memory for one.
#[cfg(target_env = "gnu")]
pub fn with_a_large_one(action: extern "C" fn()) {
    const BYTES: usize = 512 << 10;
    let mut stack = Vec::<u8>::new();
    if stack.try_reserve_exact(BYTES).is_err() {
        return;
    }
    // SAFETY: zeroed contexts are valid to fill in, and they and the stack stay in place until the action has returned.
    unsafe {
        let mut contexts = Box::<[libc::ucontext_t; 2]>::new_zeroed().assume_init();
        let [here, there] = [0, 1].map(|index| &raw mut contexts[index]);
        libc::getcontext(there);
        ((*there).uc_stack.ss_sp, (*there).uc_stack.ss_size, (*there).uc_link) =
            (stack.as_mut_ptr().cast(), BYTES, here);
        libc::makecontext(there, action, 0);
        libc::swapcontext(here, there);
    }
}
