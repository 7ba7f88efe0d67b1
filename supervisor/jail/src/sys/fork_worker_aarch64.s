// See fork_worker.rs. x19 is the request, x20 is `fork`, and x9 is the next call.
    stp x29, x30, [sp, #-32]!
    mov x29, sp
    stp x19, x20, [sp, #16]
    mov x19, x0
    mov x20, x1
    mov x0, #{vfork}
    mov x1, #0
    mov x8, #{clone}
    svc #0
    cbnz x0, .Lreturn

    ldr x9, [x19, #{join}]
    bl .Lrun
    ldr x0, [x19, #{result}]
    cbnz x0, .Lexit
    blr x20
    sxtw x0, w0
    str x0, [x19, #{pid}]
    cbnz x0, .Lexit

    ldr x9, [x19, #{confine}]
    bl .Lrun
    mov x0, #0
.Lreturn:
    ldp x19, x20, [sp, #16]
    ldp x29, x30, [sp], #32
    ret

.Lexit:
    mov x0, #0
    mov x8, #{exit}
    svc #0
    brk #0

.Lrun:
    ldr x8, [x9]
    tbnz x8, #63, .Ldone
    ldp x0, x1, [x9, #8]
    ldp x2, x3, [x9, #24]
    ldp x4, x10, [x9, #40]
    svc #0
    add x9, x9, #56
    tbz x0, #63, .Lrun
    tbnz x10, #63, .Lrun
    str x0, [x19, #{result}]
    str x10, [x19, #{step}]
.Ldone:
    ret
