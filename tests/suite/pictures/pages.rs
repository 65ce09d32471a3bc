//! Pages: several rows, a desk round the sheet, ruled lines, and ink that is no digit.

use image::imageops::{self, FilterType};
use image::{GrayImage, Luma, Rgb, RgbImage};
use imageproc::drawing::{draw_filled_rect_mut, draw_hollow_rect_mut};
use imageproc::geometric_transformations::{Border, Interpolation, Projection, warp_into};
use imageproc::rect::Rect;
use mnist_gpu_kernels::reference::random::symmetric;
use serde_json::Value;

use super::{MODEL, jpeg, photographed, test_digit};
use crate::support::{Ran, Sandbox};

crate::tests! {
    Nothing: rows_are_read_in_order, the_sheet_is_found_on_a_desk, lines_edges_and_frames_are_removed, uneven_and_broken_digits_are_read,
        a_doodle_is_uncertain, cut_off_and_damaged_pictures_are_errors,
        a_submission_has_the_files_names_in_natural_order;
}

pub const INK: Luma<u8> = Luma([255]);
/// Clearly written test samples, by their digit.
const CLEAR: [usize; 10] = [10, 5, 35, 30, 6, 102, 21, 0, 128, 58];

/// Writes a digit in a square of this side, whose middle 20 28ths it fills.
pub fn write(canvas: &mut GrayImage, digit: char, side: u32, [x, y]: [u32; 2]) {
    let (sample, label) = test_digit(CLEAR[digit.to_digit(10).unwrap() as usize]);
    assert_eq!(label, digit.to_string());
    for (across, down, ink) in
        imageops::resize(&sample, side, side, FilterType::CatmullRom).enumerate_pixels()
    {
        let pixel = &mut canvas[(x + across, y + down)][0];
        *pixel = ink[0].max(*pixel);
    }
}

/// Rows that sink a little to the right.
pub fn page(rows: &[&str]) -> GrayImage {
    let mut canvas = GrayImage::new(720, 130 + 110 * rows.len() as u32);
    for (text, row) in rows.iter().zip(0..) {
        for (digit, place) in text.chars().zip(0..).filter(|(digit, _)| *digit != ' ') {
            write(&mut canvas, digit, 98, [60 + 95 * place, 50 + 110 * row + 4 * place]);
        }
    }
    canvas
}

pub fn predict(picture: &RgbImage, flags: &str) -> (Sandbox, Ran) {
    let sandbox = Sandbox::new();
    MODEL.save(sandbox.path("model.safetensors")).unwrap();
    sandbox.write("page.jpg", jpeg(picture, None));
    let ran = sandbox.succeeds(&format!("predict model.safetensors page.jpg {flags}"));
    (sandbox, ran)
}

pub fn digits_in(picture: &RgbImage) -> Vec<Value> {
    predict(picture, "--json").1.json().as_array().unwrap().clone()
}

/// With `/` between the rows.
pub fn text(digits: &[Value]) -> String {
    let row = |row: &[Value]| row.iter().map(|digit| digit["label"].as_str().unwrap()).collect::<String>();
    digits.chunk_by(|a, b| a["row"] == b["row"]).map(row).collect::<Vec<_>>().join("/")
}

fn rows_are_read_in_order() {
    let photo = photographed(&page(&["314159", " 26", "870 45"]), 1);
    let digits = digits_in(&photo);
    assert_eq!(text(&digits), "314159/26/87045");
    let [left, top, width, height] = [0, 1, 2, 3].map(|at| digits[6]["box"][at].as_u64().unwrap());
    assert!(digits[6]["position"] == 7 && digits[6]["row"] == 2 && digits[6]["uncertain"] == false);
    assert!(
        left >= 155 && left + width <= 253 && top >= 164 && top + height <= 262 && height > 55,
        "{}",
        digits[6]
    );

    let (sandbox, ran) = predict(&photo, "--preview seen.png");
    assert!(ran.stdout.ends_with("\n  314159\n  26\n  870 45\n"), "{}", ran.stdout);
    let preview = image::open(sandbox.path("seen.png")).unwrap().into_rgb8();
    assert!(preview.pixels().filter(|pixel| pixel.0 == [70, 200, 140]).count() > 13 * 400);
}

fn the_sheet_is_found_on_a_desk() {
    let sheet = photographed(&page(&["6204", "95713", "88"]), 2);
    let corners = [(150.0, 130.0), (830.0, 90.0), (900.0, 600.0), (110.0, 640.0)];
    let onto_desk =
        Projection::from_control_points([(0.0, 0.0), (720.0, 0.0), (720.0, 460.0), (0.0, 460.0)], corners)
            .unwrap();
    let mut photo = RgbImage::new(1000, 750);
    warp_into(&sheet, onto_desk, Interpolation::Bilinear, Border::Constant(Rgb([0; 3])), &mut photo);
    for (x, y, pixel) in photo.enumerate_pixels_mut().filter(|pixel| pixel.2.0 == [0; 3]) {
        let grain = 25.0 * symmetric(3, (y + x / 40) / 4);
        *pixel = Rgb([110.0, 70.0, 40.0].map(|wood| (wood + grain) as u8));
    }
    assert_eq!(text(&digits_in(&photo)), "6204/95713/88");
}

fn lines_edges_and_frames_are_removed() {
    let mut ruled = page(&["61418"]);
    for y in [20, 75, 130, 185] {
        for x in 0..720 {
            (0..2).for_each(|down| {
                ruled[(x, y + down + x / 90)][0] = ruled[(x, y + down + x / 90)][0].max(170)
            });
        }
    }
    let mut scanned = page(&["61418"]);
    draw_filled_rect_mut(&mut scanned, Rect::at(0, 0).of_size(14, 240), INK);
    let mut framed = page(&["61418"]);
    (20..24).for_each(|gap| {
        draw_hollow_rect_mut(
            &mut framed,
            Rect::at(gap, gap).of_size(720 - 2 * gap as u32, 240 - 2 * gap as u32),
            INK,
        )
    });
    for (name, ink) in [("ruled", ruled), ("scanned", scanned), ("framed", framed)] {
        assert_eq!(text(&digits_in(&photographed(&ink, 3))), "61418", "{name}");
    }
}

fn uneven_and_broken_digits_are_read() {
    let mut ink = page(&["7 2"]);
    write(&mut ink, '0', 46, [185, 90]);
    // A 4 whose arm stops short of its stem.
    for (x, y, width, height) in [(380, 72, 7, 40), (380, 105, 32, 7), (416, 68, 7, 74)] {
        draw_filled_rect_mut(&mut ink, Rect::at(x, y).of_size(width, height), INK);
    }
    assert_eq!(text(&digits_in(&photographed(&ink, 4))), "7024");
}

fn a_doodle_is_uncertain() {
    for (bars, rungs) in [(2, 4), (3, 3), (4, 2), (4, 5)] {
        let mut doodle = GrayImage::new(300, 300);
        for bar in 0..bars {
            let left = 90 + 100 * bar / (bars - 1);
            draw_filled_rect_mut(&mut doodle, Rect::at(left, 80).of_size(9, 130), INK);
        }
        for rung in 0..rungs {
            let top = 90 + 100 * rung / (rungs - 1);
            draw_filled_rect_mut(&mut doodle, Rect::at(80, top).of_size(130, 9), INK);
        }
        let read = digits_in(&photographed(&doodle, 7));
        assert!(read.iter().any(|digit| digit["uncertain"] == true), "{bars} by {rungs}: {read:?}");
    }
}

fn cut_off_and_damaged_pictures_are_errors() {
    let (sandbox, _) = predict(&photographed(&page(&["3"]), 8), "");
    let whole = sandbox.read("page.jpg");
    sandbox.write("half.jpg", &whole[..whole.len() / 2]);
    assert!(
        sandbox.fails("predict model.safetensors half.jpg", 1, &["half.jpg is cut off"]).stdout.is_empty()
    );
    let whole = crate::support::png(&page(&["3"]), [240, 720]);
    sandbox.write("half.png", &whole[..whole.len() / 2]);
    sandbox.fails(
        "predict model.safetensors half.png",
        1,
        &["half.png is a damaged picture", "Fetch it again"],
    );
}

fn a_submission_has_the_files_names_in_natural_order() {
    let sandbox = Sandbox::new();
    MODEL.save(sandbox.path("model.safetensors")).unwrap();
    for (name, text) in [("1", "4"), ("2", "07"), ("10", "3"), ("12", "6")] {
        sandbox.write(&format!("in/{name}.jpg"), jpeg(&photographed(&page(&[text]), 9), None));
    }
    sandbox.write("in/3.jpg", "");
    sandbox.fails("predict model.safetensors in --csv out.csv", 1, &["3.jpg is empty"]);
    assert_eq!(
        sandbox.text("out.csv"),
        "ImageId,Label,Uncertain\n1.jpg,4,false\n2.jpg,07,false\n10.jpg,3,false\n12.jpg,6,false\n"
    );
}
